"""What the transmitter sees: line of sight, and a small network in polar coordinates around it.

Around the transmitter, shadows run straight along one axis and a turn of the scene is a shift along
the other, so a few convolutions there learn what takes many in the map's own grid.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from radioar.config import Config
from radioar.model.convs import conv
from radioar.units import LOS_DB_PER_DECADE

_RAY_GROUP, _STEP_GROUP = 6, 4  # rays and steps in one cell of the polar network
_WRAP = 8  # cells repeated at each end of the angle axis; the network reaches no further
_NEAR = 2.6  # pixels; nearer walls block nothing, as the transmitter may stand on one
_MEMORIES = (0.5, 0.8, 0.93, 1.0)  # how much of the walls crossed is remembered, a ring further on
FEATURES = 16  # channels that `Sight` gives at the first stage's resolution


class Sight(nn.Module):
    offsets: Tensor
    clearance: Tensor
    rings: Tensor
    ring_code: Tensor
    outward: Tensor
    ray_of: Tensor
    pixels: Tensor
    axis: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        size, width = config.image_size, config.sight_channels
        self.size, self.patch, self.rays, self.steps = size, config.patch, 3 * size, 3 * size // 4
        # Step i lies i + growth * i^2 pixels out, so that the last reaches the farthest corner.
        self.growth = (size * math.sqrt(2) - (self.steps - 1)) / (self.steps - 1) ** 2
        self.margin = math.ceil(size * math.sqrt(2)) + 2
        self.far = float(4 * size**2)
        self.slope = LOS_DB_PER_DECADE / config.units.span_db / 2 / math.log(10)
        with torch.device("cpu"):
            for name, table in self._tables().items():
                self.register_buffer(name, table, persistent=False)
        self.stem = conv(_RAY_GROUP + 2 + len(_MEMORIES), width, gain=1.4)
        self.layers = nn.ModuleList(
            nn.Conv2d(
                width, width, 3, padding=(reach, 1 + reach // 2), dilation=(reach, 1 + reach // 2)
            )
            for reach in (1, 2, 4)
        )
        self.carry = nn.Parameter(0.12 * self.outward[1].clone())  # mixes along each ray
        self.head = conv(width, FEATURES - 3, 1)

    def _tables(self) -> dict[str, Tensor]:
        step = torch.arange(self.steps, dtype=torch.float64)
        radius = step + self.growth * step**2
        angle = (torch.arange(self.rays, dtype=torch.float64) + 0.5) * math.tau / self.rays
        angle = angle[:, None] - math.pi / 2
        # Floor and ceiling, not rounding: walls stand half a pixel up and right of the mask.
        columns, rows = (radius * angle.cos()).floor(), (radius * angle.sin()).ceil()
        reach = ((radius + 1.2) ** 2).round()  # whole numbers, so every runtime compares alike
        rings = radius.reshape(-1, _STEP_GROUP).mean(1)
        behind = torch.arange(len(rings))[None, :] - torch.arange(len(rings))[:, None]
        span = torch.arange(1 - self.size, self.size, dtype=torch.float64)
        turn = (torch.atan2(span[:, None], span[None, :]) + math.pi / 2) / math.tau + 1e-9
        axis = torch.arange(self.size)
        return {
            "offsets": (rows * (self.size + self.margin) + columns).flatten().int(),
            "clearance": ((self.far - reach) * (radius > _NEAR)).float(),
            "rings": rings.float(),
            "ring_code": (rings.log() / 2 - 1.5).float(),
            "outward": torch.stack([(behind >= 0) * m ** behind.clamp(min=0) for m in _MEMORIES]),
            "ray_of": (turn % 1 * self.rays).flatten().int(),
            "pixels": (axis[:, None] * len(span) + axis + span.numel() ** 2 // 2).flatten(),
            "axis": axis.float(),
        }

    def forward(self, buildings: Tensor, tx: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B or 1,1,H,W] and [B,2] -> features, shadow (0 or 1) and the line-of-sight level."""
        batch, x, y = tx.shape[0], tx[:, :1].long(), tx[:, 1:].long()
        # With this padding, a ray that leaves the map reads open ground wherever its index lands.
        flat = F.pad(buildings, (0, self.margin, 1, 1)).flatten(1).expand(batch, -1)
        index = self.offsets + ((y + 1) * (self.size + self.margin) + x).int()
        solid = flat.gather(1, index.clamp(0, flat.shape[1] - 1).long())
        solid = solid.reshape(batch, self.rays, self.steps)
        reach = self.far - (solid * self.clearance).amax(2)  # squared, to each ray's first wall

        ray = self.ray_of[None].expand(batch, -1)
        ray = ray.gather(1, self.pixels - (y * (2 * self.size - 1) + x))
        dx, dy = (self.axis - x)[:, None, None, :], (self.axis - y)[:, None, :, None]
        squared = dx * dx + dy * dy
        shadow = (squared - reach.gather(1, ray.long()).reshape(squared.shape)).clamp(0, 1)
        law = 1 - self.slope * squared.clamp(min=1).log()
        middle = (self.patch - 1) / 2
        dx, dy = dx[..., :: self.patch] + middle, dy[..., :: self.patch, :] + middle
        return self._to_map(self._polar(solid, reach), dx, dy), shadow, law

    def _polar(self, solid: Tensor, reach: Tensor) -> Tensor:
        """[B,rays,steps] and [B,rays] -> [B,C,angles,rings]."""
        cover = F.avg_pool2d(solid[:, None], (_RAY_GROUP, _STEP_GROUP))
        reach = reach.sqrt().reshape(reach.shape[0], -1, _RAY_GROUP).mT[..., None]
        lit = ((reach - self.rings) / 6 + 0.5).clamp(0, 1)
        crossed = (1 + cover @ self.outward).log()
        planes = [2 * lit, 2 * cover, crossed, self.ring_code.expand_as(cover)]
        x = torch.cat(planes, dim=1).to(self.stem.weight.dtype)
        x = torch.cat([x[:, :, -_WRAP:], x, x[:, :, :_WRAP]], dim=2)
        x = F.relu(self.stem(x.contiguous(memory_format=torch.channels_last)))
        for i, layer in enumerate(self.layers):
            x = F.relu(layer(x @ self.carry if i == 1 else x) + x)
        features: Tensor = self.head(x)
        return features

    def _to_map(self, polar: Tensor, dx: Tensor, dy: Tensor) -> Tensor:
        """Resample at the patches' centres, which never share a row or column with a pixel's."""
        distance = (dx * dx + dy * dy).sqrt()
        turn = torch.atan(dy / dx) / math.tau + 0.5 - 0.25 * dx.sign()
        step = ((1 + 4 * self.growth * distance).sqrt() - 1) / (2 * self.growth)
        angles = polar.shape[2]
        across = (2 * turn - 1) * ((angles - 2 * _WRAP) / angles)
        grid = torch.stack([(2 * step[:, 0] + 1) / self.steps - 1, across[:, 0]], dim=-1)
        sampled = F.grid_sample(polar.float(), grid, padding_mode="border", align_corners=False)
        return torch.cat([sampled, dx / distance, dy / distance, distance.log() - 4], dim=1)
