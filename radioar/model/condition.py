"""The conditional integration module: the condition encoder and the DC predictor."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from radioar.config import Config
from radioar.model import sight
from radioar.model.convs import Down
from radioar.model.transformer import norm
from radioar.model.walls import WallGate


class ConditionEncoder(nn.Module):
    """Buildings [B or 1,1,H,W] and transmitters [B,2] (x, y) -> named tensors.

    `context` [B,h,w,F] is read by the tokens at every scale. `embedding` [B,D] is the paper's s,
    and `style` [B,6,D] its one shared AdaLN projection. Any others guide the decoder.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.sight = sight.Sight(config) if config.sight_channels else None
        self.gate = WallGate() if config.wall_gate else None
        self.trunk = Down(2 * config.patch**2 + (sight.FEATURES if self.sight else 0), config)
        self.embed = nn.Linear(config.conv_widths[-1], config.width)
        self.style = nn.Linear(config.width, 6 * config.width)

    def forward(self, buildings: Tensor, tx: Tensor) -> dict[str, Tensor]:
        config, guides, extra = self.config, {}, []
        if self.sight:
            features, guides["shadow"], guides["law"] = self.sight(buildings, tx)
            marker, extra = guides["shadow"] - 0.5, [features]
        else:
            at = (torch.arange(config.image_size, device=tx.device) == tx[..., None]).float()
            marker = 16 * at[:, None, 0, None, :] * at[:, None, 1, :, None]  # one pixel must show
        if self.gate:
            guides["outdoors"] = self.gate(buildings).float()
        mask = F.pixel_unshuffle(buildings, config.patch).expand(tx.shape[0], -1, -1, -1)
        x = torch.cat([mask, F.pixel_unshuffle(marker, config.patch), *extra], dim=1)
        x = x.to(self.embed.weight.dtype).contiguous(memory_format=torch.channels_last)
        stages = self.trunk(x)
        if config.skips:
            guides |= {f"skip{i}": stage for i, stage in enumerate(stages)}
        # Normalised, or an unusual scene could scale the attention scores past FP16's range.
        embedding = F.silu(self.embed(norm(stages[-1].float().mean((2, 3))).to(x.dtype)))
        return {
            "context": stages[-1].permute(0, 2, 3, 1),
            "embedding": embedding,
            "style": self.style(embedding).reshape(-1, 6, config.width),
            **guides,
        }


class DCPredictor(nn.Module):
    """The [B,D] embedding -> the 1 x 1 token map, [B,1,1,C]: the map's overall level."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.hidden = nn.Linear(config.width, config.width)
        self.out = nn.Linear(config.width, config.latent_channels)

    def forward(self, embedding: Tensor) -> Tensor:
        token: Tensor = self.out(F.silu(self.hidden(embedding)))
        return token.float()[:, None, None]
