"""The residual Laplacian pyramid: the paper's Algorithms 1 and 2.

Latents and token maps are [B,h,w,C]. Resizing is a product with a fixed matrix along each side,
which every runtime computes alike; their resize operators do not agree.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from radioar.config import Config


def resize(grid: Tensor, matrix: Tensor) -> Tensor:
    """[B,m,m,C] -> [B,n,n,C], by an [n,m] matrix."""
    batch, old, _, channels = grid.shape
    rows = matrix @ grid.reshape(batch, old, old * channels)
    return matrix @ rows.reshape(batch, matrix.shape[0], old, channels)


class Scale(nn.Module):
    """The matrices that take the latent down to one scale and back up."""

    down: Tensor
    up: Tensor

    def __init__(self, side: int, config: Config) -> None:
        super().__init__()
        full = config.latent_size
        down = F.interpolate(torch.eye(full, device="cpu")[None, None], (side, full), mode="area")
        eye = torch.eye(side, device="cpu")[None, None]
        up = F.interpolate(eye, (full, side), mode=config.upsampling)
        self.register_buffer("down", down[0, 0].clone(), persistent=False)
        self.register_buffer("up", up[0, 0].clone(), persistent=False)


def decompose(
    latent: Tensor, scales: Sequence[Scale], enhance: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """Algorithm 1: a latent -> its token maps, coarse to fine."""
    residual, components = latent, []
    for scale in scales:
        components.append(enhance(resize(residual, scale.down)))
        residual = residual - resize(components[-1], scale.up)
    return components


def running_sums(components: Sequence[Tensor], scales: Sequence[Scale]) -> list[Tensor]:
    """Algorithm 2, up to the decoder: the latent as it stands after each token map."""
    sums: list[Tensor] = []
    for component, scale in zip(components, scales, strict=True):
        upsampled = resize(component, scale.up)
        sums.append(sums[-1] + upsampled if sums else upsampled)
    return sums
