"""Every architectural choice of a RadioAR model, and the named presets."""

import json
from dataclasses import asdict, dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from radioar.errors import InputError
from radioar.files import PathLike
from radioar.units import Units

MAX_IMAGE_SIZE = 2048
MAX_DEPTH = 256
MAX_WIDTH = 16384


@dataclass(frozen=True)
class Config:
    """The defaults are the paper's model at depth 16. Its widths and scales are inferred."""

    name: str = "custom"
    image_size: int = 256
    # The side of each token map. The DC predictor gives the first, and the transformer the rest.
    scales: tuple[int, ...] = (1, 2, 4, 8, 16, 32, 64)
    latent_channels: int = 32
    upsampling: str = "bicubic"  # or "bilinear"; downsampling averages areas
    depth: int = 16
    width: int = 1024
    head_size: int = 64
    mlp_ratio: int = 4
    # Stages of the convolutional parts, fine to coarse. Each after the first halves the side.
    conv_widths: tuple[int, ...] = (64, 128, 512)
    encoder_blocks: tuple[int, ...] = (1, 2, 5)
    decoder_blocks: tuple[int, ...] = (1, 2, 4)
    fem_channels: int = 64
    # Departures from the paper, described in docs/model.md.
    patch: int = 1  # the first stage takes patch x patch pixels as channels
    end_to_end: bool = False  # no VAE encoder or FEM: trained through its own predictions
    skips: bool = False  # the decoder also reads each stage of the condition encoder
    sight_channels: int = 0  # above 0: line of sight is computed, and a polar network reads it
    wall_gate: bool = False  # a small network on the mask draws the walls
    units: Units = field(default_factory=Units)

    def __post_init__(self) -> None:
        for item in fields(self):
            value, kind = getattr(self, item.name), type(item.default)
            if item.name != "units" and type(value) is not kind:
                raise InputError(
                    f"Config field {item.name} must be {kind.__name__}, not {value!r}."
                )
            if kind is tuple and not (value and all(type(n) is int and n >= 0 for n in value)):
                raise InputError(
                    f"Config field {item.name} must list whole numbers, not {value!r}."
                )
        sizes = (self.latent_channels, self.width, self.head_size, self.mlp_ratio, self.patch)
        if not all(0 < n <= MAX_WIDTH for n in (*sizes, self.fem_channels, *self.conv_widths)):
            raise InputError(f"Config widths, sizes and ratios must be from 1 to {MAX_WIDTH}.")
        stages = {len(self.conv_widths), len(self.encoder_blocks), len(self.decoder_blocks)}
        rules = {
            f"image_size must be from 8 to {MAX_IMAGE_SIZE}": 8
            <= self.image_size
            <= MAX_IMAGE_SIZE,
            f"depth must be from 1 to {MAX_DEPTH}": 1 <= self.depth <= MAX_DEPTH,
            "conv_widths, encoder_blocks and decoder_blocks must be equally long": len(stages) == 1,
            f"image_size must be a multiple of {self.stride}": self.image_size % self.stride == 0,
            "width must be a multiple of head_size": self.width % self.head_size == 0,
            "scales must start at 1 and rise": self.scales[0] == 1
            and all(a < b for a, b in pairwise(self.scales)),
            f"scales must end at or below the latent's side, {self.latent_size}": self.scales[-1]
            <= self.latent_size,
            "upsampling must be bicubic or bilinear": self.upsampling in ("bicubic", "bilinear"),
            "skips, sight_channels and wall_gate need end_to_end": self.end_to_end
            or not (self.skips or self.sight_channels or self.wall_gate),
            "sight_channels needs an even patch, and an image_size that is a multiple of 16": (
                not self.sight_channels or (self.patch % 2 == 0 and self.image_size % 16 == 0)
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"Config: {rule}.")

    @property
    def stride(self) -> int:
        return self.patch << (len(self.conv_widths) - 1)

    @property
    def latent_size(self) -> int:
        return self.image_size // self.stride

    @property
    def heads(self) -> int:
        return self.width // self.head_size

    @property
    def steps(self) -> tuple[int, ...]:
        """The scales that the transformer predicts."""
        return self.scales[1:]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Config":
        """Build from JSON's types. A "preset" key names the source of any field left out."""
        try:
            values = dict(values)
            base = preset(values.pop("preset")).to_dict() if "preset" in values else {}
            values = {k: tuple(v) if isinstance(v, list) else v for k, v in (base | values).items()}
            values["units"] = Units(**values.get("units", {}))
            return cls(**values)
        except TypeError as error:
            raise InputError(f"Config: {str(error).split('() ')[-1]}.") from None

    @classmethod
    def read(cls, source: PathLike) -> "Config":
        """A preset by name, or a JSON file of fields."""
        if source in PRESETS or not Path(source).suffix:
            return preset(str(source))
        try:
            values = json.loads(Path(source).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the config {source}: {error}") from None
        return cls.from_dict(values)


PRESETS = {
    "edge": Config(
        name="edge",
        scales=(1, 4, 16),
        latent_channels=64,
        upsampling="bilinear",
        depth=2,
        width=96,
        head_size=32,
        mlp_ratio=2,
        conv_widths=(32, 64, 96),
        encoder_blocks=(1, 1, 0),
        decoder_blocks=(1, 2, 0),
        patch=4,
        end_to_end=True,
        skips=True,
        sight_channels=32,
        wall_gate=True,
    ),
    **{f"l{depth}": Config(f"l{depth}", depth=depth, width=64 * depth) for depth in (16, 24, 30)},
}


def preset(name: str) -> Config:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name]
