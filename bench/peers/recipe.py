"""The default recipe in PyTorch, with Kindred's sizes and without validation."""

import time
from collections.abc import Callable

import numpy as np
import schedulefree
import torch
from torch import Tensor, nn

from peers.learner import Learner

STEP_COUNT, TIMED_STEP_COUNT = 600, 40


def train_sae(
    features: Tensor, latent_count: int, active_count: int, step_count: int
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Returns its encoder, which gives values and latents."""
    images = nn.functional.layer_norm(features, features.shape[1:])
    directions = nn.functional.normalize(torch.randn(latent_count, images.shape[1]))
    encoder, decoder = nn.Parameter(directions.clone()), nn.Parameter(directions)
    bias, centre = nn.Parameter(torch.zeros(latent_count)), nn.Parameter(images.mean(0))
    adam = torch.optim.Adam([encoder, decoder, bias, centre], lr=6e-3, fused=True)
    for _ in range(step_count):
        batch = images[torch.randint(len(images), (512,))] - centre
        values, chosen = torch.addmm(bias, batch, encoder.T).topk(active_count, sorted=False)
        reconstruction = nn.functional.embedding_bag(chosen, decoder, mode="sum", per_sample_weights=values.relu())
        torch.autograd.backward(nn.functional.mse_loss(reconstruction, batch))
        adam.step()
        adam.zero_grad()
        decoder.data /= decoder.data.norm(dim=1, keepdim=True)

    @torch.no_grad()
    def encode(x: Tensor) -> tuple[Tensor, Tensor]:
        blocks = (nn.functional.layer_norm(block, x.shape[1:]) - centre for block in torch.split(x, 4096))
        values, chosen = zip(
            *(torch.addmm(bias, block, encoder.T).topk(active_count, sorted=False) for block in blocks), strict=True
        )
        return torch.cat(values), torch.cat(chosen)

    return encode


def estimate_seconds(features: Tensor, width: int = 128, heads: int = 8, trials: int = 0) -> float:
    """Estimates the time of the whole recipe from the first steps of the SAE and of the learner."""
    image_count, rng = len(features), np.random.default_rng(0)
    latent_count, trials = min(-(-image_count // 1024) * 64, 512), trials or (120 if image_count >= 12_000 else 60)
    timestamps = []
    for sae_steps in (1, 1, 1 + TIMED_STEP_COUNT):
        timestamps.append(time.perf_counter())
        encode = train_sae(features, latent_count, min(latent_count // 16, 16), sae_steps)
    start_time = time.perf_counter()
    one_step_seconds, many_step_seconds = timestamps[2] - timestamps[1], start_time - timestamps[2]
    sae_seconds = (
        one_step_seconds
        + (many_step_seconds - one_step_seconds) * max(40 * (image_count // 512), 960) / TIMED_STEP_COUNT
    )

    values, chosen = encode(features)
    tasks = torch.zeros(image_count, latent_count, dtype=torch.bool).scatter(1, chosen, values > 0).T
    tasks = tasks[(tasks.sum(1) >= trials) & (tasks.sum(1) <= image_count - trials)]
    variances, axes = torch.linalg.eigh(features.T.cov())
    whitened = (features - features.mean(0)) @ (axes / variances.clamp(min=variances[-1] / 1e4).sqrt())
    rarity = whitened.norm(dim=1).argsort().argsort() / image_count
    means = nn.functional.normalize(tasks * (1 + rarity), p=1) @ whitened
    _, singular_values, directions = torch.linalg.svd(
        means / means.norm(dim=1, keepdim=True) ** 0.8, full_matrices=False
    )
    whitened, initial_weight = (
        whitened - whitened[rarity > 0.9].mean(0),
        (directions * singular_values[:, None] ** 2.1)[:width],
    )
    initial_weight = nn.init.orthogonal_(torch.empty(width, len(initial_weight))) @ initial_weight
    learner = Learner(whitened.shape[1], width, heads, dropout=0, trials=trials)
    learner.embed.weight.data = initial_weight * (0.4 / initial_weight.square().mean().sqrt())
    optimiser = schedulefree.AdamWScheduleFree(learner.parameters(), lr=4e-3)
    optimiser.train()
    members = [(np.flatnonzero(~task), np.flatnonzero(task)) for task in tasks.numpy()]
    prepared_time = time.perf_counter()
    for _ in range(TIMED_STEP_COUNT):
        labels = rng.integers(2, size=(32, trials))
        rows = np.empty_like(labels)
        for episode, task in enumerate(rng.integers(len(members), size=32)):
            for label, images in enumerate(members[task]):
                label_mask = labels[episode] == label
                rows[episode, label_mask] = rng.choice(images, label_mask.sum(), replace=False)
        logits = learner(whitened[torch.from_numpy(rows)])[..., 0]
        torch.autograd.backward(
            nn.functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(labels).float())
        )
        nn.utils.clip_grad_norm_(learner.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
    return (
        sae_seconds + prepared_time - start_time + (time.perf_counter() - prepared_time) * STEP_COUNT / TIMED_STEP_COUNT
    )
