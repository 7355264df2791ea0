"""Options that several commands take."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from radioar.console import positive
from radioar_engine import backends
from radioar_engine.backends.tensorrt_builder import WORKSPACE_MB
from radioar_engine.session import PRECISIONS, Choice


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


def add_build(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("TensorRT").add_argument
    add("--target", type=str.lower, metavar="smNN", help="build for this GPU, with TensorRT-RTX")
    add("--workspace-mb", type=positive(int), default=WORKSPACE_MB, help="default: %(default)s")
