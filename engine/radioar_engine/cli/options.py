"""Options that several commands take."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from radioar.console import positive
from radioar.errors import InputError
from radioar_engine import Engine, Scene, Site, backends, load_sites
from radioar_engine.backends.base import WORKSPACE_MB
from radioar_engine.report import THRESHOLD_DBM
from radioar_engine.result import BANDWIDTH_HZ, noise_dbm
from radioar_engine.session import PRECISIONS, Choice

Pairs = Sequence[tuple[float, float]]


def add_plan(parser: ArgumentParser, *, positional: bool = False) -> None:
    parser.add_argument("--plan", type=Path, help="a plan file (default: the bundled model)")
    if positional:
        parser.add_argument("plan_file", nargs="?", type=Path, metavar="PLAN", help="as --plan")


def plan_path(args: Namespace) -> Path | None:
    path: Path | None = getattr(args, "plan_file", None) or args.plan
    return path


def add_choice(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("back end").add_argument
    add("--backend", choices=backends.NAMES, default="auto", help="auto: the fastest that works")
    add("--device", choices=backends.DEVICES, default="auto")
    add("--precision", choices=PRECISIONS, default="auto")
    add("--threads", type=positive(int), help="CPU threads (default: the cores, up to 8)")


def choice(args: Namespace) -> Choice:
    return Choice(args.backend, args.device, args.precision, args.threads)


def engine(args: Namespace, *, remember_check: bool = False) -> Engine:
    return Engine(plan_path(args), **asdict(choice(args)), remember_check=remember_check)


def add_build(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("TensorRT").add_argument
    add("--target", type=str.lower, metavar="smNN", help="build for this GPU, with TensorRT-RTX")
    add("--workspace-mb", type=positive(int), default=WORKSPACE_MB, help="default: %(default)s")


def finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ArgumentTypeError(f"must be a finite number, not {text}")
    return value


def pair(text: str) -> tuple[float, float]:
    try:
        first, second = map(finite, text.strip("()[] ").split(","))
    except ValueError:
        raise ArgumentTypeError(f"must be two numbers, such as 120,80, not {text!r}") from None
    return first, second


def add_planning(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("scene").add_argument
    add("--invert", action="store_true", help="the buildings are black on white")
    add("--metres-per-pixel", type=positive(float), help="of a mask (default: the model's)")
    add = parser.add_argument_group("transmitters").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--tx", type=pair, metavar="X,Y", help="column and row, from the top left", **repeated)
    add("--tx-lonlat", type=pair, metavar="LON,LAT", help="in a georeferenced scene", **repeated)
    add("--sites", type=Path, help="a CSV, a GeoJSON or an antenna PNG", **repeated)
    add("--power-dbm", type=finite, help="for every site (default: its own, or else 23)")
    add = parser.add_argument_group("receiver").add_argument
    add("--bandwidth-mhz", type=positive(float), default=BANDWIDTH_HZ / 1e6, help="default: 10")
    add("--noise-figure-db", type=finite, default=0.0, help="default: 0")
    add("--threshold-dbm", type=finite, default=THRESHOLD_DBM, help="for coverage (default: -95)")
    add("--sinr-threshold-db", type=finite, default=0.0, help="for SINR coverage (default: 0)")


def places(scene: Scene, pixels: Pairs, lonlats: Pairs, files: Sequence[Path]) -> list[Site]:
    given = [Site(x, y) for x, y in (*pixels, *(scene.pixel(*each) for each in lonlats))]
    return given + [site for path in files for site in load_sites(path, scene)]


def transmitters(
    args: Namespace, scene: Scene, default: Callable[[], list[Site]] = list
) -> list[Site]:
    sites = places(scene, args.tx, args.tx_lonlat, args.sites) or default()
    if not sites:
        raise InputError("There is no transmitter. Give --tx X,Y, --tx-lonlat or --sites FILE.")
    if args.power_dbm is None:
        return sites
    return [replace(site, power_dbm=args.power_dbm) for site in sites]


def report_settings(args: Namespace) -> dict[str, Any]:
    """`Report`'s keyword arguments."""
    receiver = {"bandwidth_hz": args.bandwidth_mhz * 1e6, "noise_figure_db": args.noise_figure_db}
    noise_dbm(**receiver)
    return receiver | {name: getattr(args, name) for name in ("threshold_dbm", "sinr_threshold_db")}
