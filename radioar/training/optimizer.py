"""The optimiser and its schedule."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Muon(torch.optim.AdamW):
    """AdamW, except that weight matrices and kernels step along their orthogonalised momentum.

    `torch.optim.Muon` takes no convolution kernels and computes in bfloat16, which most CPUs
    emulate slowly. Steps are scaled to AdamW's size, so that one learning rate serves both.
    The weight decay keeps activations small enough for FP16 and INT8.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, decay: float = 0.1) -> None:
        trained = [p for p in parameters if p.requires_grad]
        self._matrices = [p for p in trained if p.ndim > 1 and min(len(p), p[0].numel()) >= 8]
        rest = [p for p in trained if not any(p is m for m in self._matrices)]
        groups: list[dict[str, Any]] = [
            {"params": self._matrices, "weight_decay": decay},
            {"params": rest},
        ]
        super().__init__(groups, lr=lr, betas=(0.9, 0.98), weight_decay=0.0)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for weight in self._matrices:
            if weight.grad is None:
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            self.state[weight].setdefault("step", torch.zeros(()))  # AdamW looks for it on loading
            momentum.lerp_(weight.grad, 0.08)
            update = _orthogonalise(weight.grad.lerp(momentum, 0.92).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(
                update.view(weight.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5
            )
            weight.grad = None  # so AdamW passes over it
        super().step()


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Newton-Schulz iteration, which pushes every singular value to about one."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    x = matrix / (matrix.square().sum().sqrt() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def rate_share(step: int, steps: int) -> float:
    """The share of the peak learning rate: a short warm-up, then a straight line to zero."""
    return min((step + 1) / min(100, 1 + steps // 10), 1.0) * min(1.25 * (1 - step / steps), 1.0)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate
