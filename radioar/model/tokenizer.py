"""The radio map tokenizer: a VAE with continuous tokens, and the feature enhancement module."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from radioar.config import Config
from radioar.model.convs import Down, Up, conv


class MapEncoder(nn.Module):
    """The VAE's encoder: [B,1,H,W] levels -> the latent's mean and log variance, [B,h,w,C]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.patch = config.patch
        self.trunk = Down(config.patch**2, config)
        self.moments = conv(config.conv_widths[-1], 2 * config.latent_channels, 1)

    def forward(self, levels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(F.pixel_unshuffle(4 * levels - 1.5, self.patch))[-1]
        mean, log_variance = self.moments(features).permute(0, 2, 3, 1).chunk(2, dim=-1)
        return mean, (log_variance - 6).clamp(-20, 5)  # starts with little noise


class FeatureEnhancer(nn.Module):
    """The FEM: three residual convolutions with ReLU, on a [B,n,n,C] token map."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.fem_channels
        self.widen = conv(config.latent_channels, width, 1)
        self.layers = nn.ModuleList(conv(width, width, gain=0.5) for _ in range(3))
        self.narrow = conv(width, config.latent_channels, 1, gain=0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.widen(tokens.permute(0, 3, 1, 2))
        for layer in self.layers:
            x = x + F.relu(layer(x))
        change: Tensor = self.narrow(x).permute(0, 2, 3, 1)
        return tokens + change


class Decoder(nn.Module):
    """The VAE's decoder: a [B,h,w,C] latent -> [B,1,H,W] levels in 0..1."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.trunk = Up(config)

    def forward(self, latent: Tensor, guides: Mapping[str, Tensor]) -> Tensor:
        """`guides` is what the condition encoder passes on; the paper's model passes nothing."""
        skips = [guides[name] for name in guides if name.startswith("skip")]
        plane: Tensor = self.trunk(latent, skips)
        if "law" in guides:  # exactly the distance law in line of sight, and a loss in shadow
            levels = guides["law"] + guides["shadow"] * (plane - 0.2)
        else:
            levels = plane + 0.4
        if not self.training:  # training needs a slope outside the scale too
            levels = levels.clamp(0, 1)
        return levels * guides["outdoors"] if "outdoors" in guides else levels
