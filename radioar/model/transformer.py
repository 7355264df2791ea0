"""The next-scale transformer: GPT-2 blocks, modulated by the condition through a shared AdaLN."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from radioar.config import Config
from radioar.model.pyramid import resize


def norm(x: Tensor) -> Tensor:
    return F.layer_norm(x.float(), x.shape[-1:], eps=1e-5).to(x.dtype)  # FP16 statistics overflow


class Attend(nn.Module):
    """Attention on [B,N,D] queries and [B,T,D] keys and values. Export swaps in fused forms."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.attend: nn.Module = Attend(config.heads)
        self.mix = nn.Linear(width, width)
        self.expand = nn.Linear(width, config.mlp_ratio * width)
        self.gelu: nn.Module = nn.GELU()
        self.contract = nn.Linear(config.mlp_ratio * width, width)
        # Scale, shift and gate for each half. No gate starts at zero, so that even with random
        # weights a broken cache changes the output.
        start = torch.tensor([1.0, 0.0, 1.0, 1.0, 0.0, 0.5])
        self.style = nn.Parameter(start[:, None].repeat(1, width))
        for projection in (self.query, self.key, self.value):
            nn.init.normal_(projection.weight, std=width**-0.5)

    def forward(
        self, x: Tensor, style: Tensor, past: Sequence[Tensor], mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[B,N,D] tokens -> the same, and their keys and values.

        Keys and values, `past` included, are [tokens,B,D], so that the past is a prefix of a cache.
        """
        scale, shift, gate, mlp_scale, mlp_shift, mlp_gate = (style + self.style).split(1, dim=1)
        h = norm(x) * scale + shift
        new = self.key(h).transpose(0, 1), self.value(h).transpose(0, 1)
        both = [torch.cat(pair) for pair in zip(past, new, strict=True)] if past else new
        k, v = (part.transpose(0, 1) for part in both)
        x = x + gate * self.mix(self.attend(self.query(h), k, v, mask))
        h = norm(x) * mlp_scale + mlp_shift
        return x + mlp_gate * self.contract(self.gelu(self.expand(h))), *new


class Transformer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embed_latent = nn.Linear(config.latent_channels, config.width)
        self.embed_context = nn.Linear(config.conv_widths[-1], config.width)
        self.positions = nn.ParameterList(_waves(side, config.width) for side in config.steps)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.head = nn.Linear(config.width, config.latent_channels)

    def _tokens(self, latent: Tensor, context: Tensor, down: Tensor, position: Tensor) -> Tensor:
        x: Tensor = self.embed_latent(resize(latent, down).to(context.dtype))
        x = x + self.embed_context(resize(context, down.to(context.dtype)))
        return x.flatten(1, 2) + position

    def forward(
        self,
        latent: Tensor,
        context: Tensor,
        style: Tensor,
        down: Tensor,
        up: Tensor,
        position: Tensor,
        past: Sequence[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """One scale: add its token map to the running sum `latent`, which stays FP32.

        `past` is empty, or each block's keys and values so far. Returns this scale's own.
        """
        x, new = self._tokens(latent, context, down, position), []
        for i, block in enumerate(self.blocks):
            x, keys, values = block(x, style, past[2 * i : 2 * i + 2])
            new += [keys, values]
        tokens = self.head(norm(x)).float().unflatten(1, (down.shape[0], down.shape[0]))
        return latent + resize(tokens, up), new

    def all_scales(
        self, latents: Sequence[Tensor], context: Tensor, style: Tensor, downs: Sequence[Tensor]
    ) -> list[Tensor]:
        """Teacher forcing: each token map from the true sums before it, in one causal pass."""
        parts = [
            self._tokens(latent, context, down, position)
            for latent, down, position in zip(latents, downs, self.positions, strict=True)
        ]
        scale = torch.cat([p.new_full(p.shape[1:2], i) for i, p in enumerate(parts)])
        x, mask = torch.cat(parts, dim=1), scale[:, None] >= scale[None, :]
        for block in self.blocks:
            x = block(x, style, (), mask)[0]
        maps = self.head(norm(x)).float().split([p.shape[1] for p in parts], dim=1)
        return [m.unflatten(1, (len(d), len(d))) for m, d in zip(maps, downs, strict=True)]


def _waves(side: int, width: int) -> Tensor:
    """Where position embeddings start: plane waves, which agree across scales. [side^2, width]."""
    centres = (torch.arange(side) + 0.5) / side
    index = torch.arange(width) // 2
    direction, cycles = index * 2.399963, 0.3 * 12 ** (index / (width / 2))  # the golden angle
    along = centres[:, None, None] * direction.sin() + centres[None, :, None] * direction.cos()
    phase = math.tau * cycles * along + torch.arange(width) % 2 * math.pi / 2
    return 0.5 * phase.sin().flatten(0, 1)
