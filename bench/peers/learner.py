"""The learners in PyTorch."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

TRIAL_COUNT = 120


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, trials: int = TRIAL_COUNT) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output_projection = nn.Linear(width, width)
        frequencies = 1e4 ** -(torch.arange(0, width // heads, 2) / (width // heads))
        self.phases = torch.exp(1j * torch.outer(torch.arange(trials), frequencies))

    def apply_rotary_embedding(self, x: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * self.phases).reshape(x.shape).type_as(x)

    def forward(self, stream: Tensor) -> Tensor:
        q, k, v = (x.view(*x.shape[:2], self.heads, -1).transpose(1, 2) for x in self.qkv(stream).chunk(3, -1))
        attended = nn.functional.scaled_dot_product_attention(
            self.apply_rotary_embedding(q), self.apply_rotary_embedding(k), v, dropout_p=self.dropout, is_causal=True
        )
        update: Tensor = self.output_projection(attended.transpose(1, 2).reshape(stream.shape))
        return update


class Learner(nn.Module):
    def __init__(
        self, input_width: int, width: int, heads: int, dropout: float, kind: str = "main", trials: int = TRIAL_COUNT
    ) -> None:
        super().__init__()
        self.kind = kind
        self.embed = nn.Linear(1 if kind == "no-embedding" else input_width, width)
        self.sublayers = nn.ModuleList(Attention(width, heads, dropout, trials) for _ in range(1 + (kind == "layers")))
        if kind == "mlp":
            mlp = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            self.sublayers.append(nn.Sequential(*mlp))
        self.lstm = nn.LSTM(width, width, batch_first=True) if kind == "lstm" else None
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        stream = tokens[..., 1:] + self.embed(tokens[..., :1]) if self.kind == "no-embedding" else self.embed(tokens)
        if self.lstm:
            stream = self.lstm(stream)[0]
        else:
            for sublayer in self.sublayers:
                stream = stream + sublayer(stream)
        predictions: Tensor = self.head(stream)
        return predictions


def measure_rate(predict: Callable[[], tuple[Tensor, ...]], labels: Tensor, step_count: int, bf16: bool) -> float:
    seconds = []
    for _ in range(step_count):
        start_time = time.perf_counter()
        with torch.autocast("cpu", enabled=bf16):
            logits, outcomes = (x.float() for x in predict())
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
        torch.autograd.backward(loss + (labels * outcomes.square()).mean())
        seconds.append(time.perf_counter() - start_time)
    return len(labels) / statistics.median(seconds)


def measure_episode_rate(
    width: int, kind: str, batch_size: int, bf16: bool, heads: int = 16, trials: int = TRIAL_COUNT
) -> float:
    learner, tokens = Learner(width + 1, width, heads, 0.1, kind, trials), torch.randn(batch_size, trials, width + 1)
    return measure_rate(
        lambda: learner(tokens).unbind(-1),
        torch.randint(2, (batch_size, trials)).float(),
        max(48 // batch_size, 3),
        bf16,
    )


def measure_image_rate(width: int, task_count: int, batch_size: int, bf16: bool) -> float:
    model = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.Linear(width, 2 * task_count))
    images = torch.randn(batch_size, width)
    return measure_rate(
        lambda: model(images).chunk(2, -1), (torch.rand(batch_size, task_count) < 0.02).float(), 20, bf16
    )


def has_bf16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported()) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def measure_best_rate(width: int, kind: str, task_count: int, **shape: int) -> float:
    """Returns episodes or images per second for a forward and backward pass, at the best batch size and precision."""
    bf16_options = {False, has_bf16()}
    if kind == "multitask":
        return max(
            measure_image_rate(width, task_count, batch_size, bf16)
            for batch_size in (512, 4096)
            for bf16 in bf16_options
        )
    batch_sizes = (16, 64) if kind == "lstm" or width < 128 else (4, 16)
    return max(
        measure_episode_rate(width, kind, batch_size, bf16, **shape)
        for batch_size in batch_sizes
        for bf16 in bf16_options
    )
