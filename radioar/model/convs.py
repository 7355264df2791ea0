"""The convolutional trunks that the tokenizer and the condition encoder share.

They have no normalisation layers, so there are no statistics to overflow in FP16.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from radioar.config import Config


def conv(
    inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    """A convolution that keeps the size, and starts out scaling its input by about `gain`."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    nn.init.normal_(layer.weight, std=gain / (inputs * kernel**2) ** 0.5)
    nn.init.normal_(layer.get_parameter("bias"), std=0.02 * gain)
    return layer


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = conv(width, width, gain=1.4), conv(width, width, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + x)


def _blocks(width: int, count: int) -> list[nn.Module]:
    return [Residual(width) for _ in range(count)]


class Down(nn.Module):
    """[B,inputs,S,S] -> the features of each stage, fine to coarse."""

    def __init__(self, inputs: int, config: Config) -> None:
        super().__init__()
        widths = config.conv_widths
        self.stages = nn.ModuleList(
            nn.Sequential(
                conv(before, width, stride=2 if i else 1, gain=1.4),
                nn.ReLU(),
                *_blocks(width, config.encoder_blocks[i]),
            )
            for i, (before, width) in enumerate(zip((inputs, *widths), widths, strict=False))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features


class Up(nn.Module):
    """A [B,h,w,C] latent, and any of `Down`'s features -> one plane, [B,1,H,W]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = config.conv_widths
        self.patch = config.patch
        self.entries = nn.ModuleList(
            conv(coarser, width, 1)
            for width, coarser in zip(widths, (*widths[1:], config.latent_channels), strict=True)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(nn.ReLU(), *_blocks(width, count))
            for width, count in zip(widths, config.decoder_blocks, strict=True)
        )
        self.head = conv(widths[0], config.patch**2, gain=0.05)

    def forward(self, latent: Tensor, skips: Sequence[Tensor] = ()) -> Tensor:
        x = latent.to(self.head.weight.dtype).permute(0, 3, 1, 2)
        for i in reversed(range(len(self.stages))):
            x = self.entries[i](x)
            if i < len(self.stages) - 1:
                x = F.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = self.stages[i](x + skips[i] if skips else x)
        return F.pixel_shuffle(self.head(x), self.patch).float()
