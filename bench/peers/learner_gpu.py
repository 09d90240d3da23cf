"""The paper's learner in compiled bf16 PyTorch, on data that is already on the device.

usage, in bench: python -m peers.learner_gpu [DEVICE WIDTH BATCH]
Prints the episodes a second of a forward and a backward pass.
"""

import sys
import time

import torch
from torch import Tensor, nn

from peers.learner import TRIAL_COUNT, Attention, Learner


class RealAttention(Attention):
    """torch.compile makes no kernels for complex numbers."""

    def apply_rotary_embedding(self, x: Tensor) -> Tensor:
        (a, b), (cosine, sine) = x.reshape(*x.shape[:-1], -1, 2).unbind(-1), self.phases.unbind(-1)
        return torch.stack([a * cosine - b * sine, a * sine + b * cosine], -1).flatten(-2).type_as(x)


if __name__ == "__main__":
    device, width, batch_size = (
        (sys.argv[1], int(sys.argv[2]), int(sys.argv[3])) if sys.argv[1:] else ("cuda", 768, 4096)
    )
    torch.set_default_device(device)
    learner, attention = Learner(width + 1, width, 16, 0.1), RealAttention(width, 16, 0.1)
    attention.phases = torch.view_as_real(attention.phases).clone()
    learner.sublayers = nn.ModuleList([attention])
    tokens, labels = (
        torch.randn(batch_size, TRIAL_COUNT, width + 1).bfloat16(),
        torch.randint(2, (batch_size, TRIAL_COUNT)).float(),
    )

    @torch.compile
    def compute_loss() -> Tensor:
        with torch.autocast(device, torch.bfloat16):
            logits, outcomes = learner(tokens).float().unbind(-1)
        total: Tensor = (labels * outcomes.square()).mean()
        return total + nn.functional.binary_cross_entropy_with_logits(logits, labels)

    def time_steps(step_count: int) -> float:
        start_time = time.perf_counter()
        for _ in range(step_count):
            torch.autograd.backward(compute_loss())
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start_time

    time_steps(3)
    print(20 * batch_size / time_steps(20))
