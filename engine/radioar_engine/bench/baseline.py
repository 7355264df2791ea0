"""Saves a plan's speed and answers, and finds regressions from them later.

A shared machine's speed drifts from minute to minute. So each call is timed next to a fixed
workload, and it is their ratio that is compared.
"""

import base64
import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from radioar.errors import InputError
from radioar.files import PathLike, atomic
from radioar.metrics import rms_db
from radioar_engine.bench.timing import SECONDS, CheckedCalls, hardware, repeat, timed
from radioar_engine.engine import Engine
from radioar_engine.plan.manifest import parse

MAX_SLOWDOWN = 0.10
MAX_DRIFT_DB = 0.2
_ATTEMPTS = 3  # a real slowdown shows in every one of them
_SAMPLES = 32  # along each side of a map


@dataclass(frozen=True)
class Probe:
    """A scene, and samples of the answer to it. It does not depend on the plan's own references."""

    buildings: str  # packed bits, deflated, in base 64
    x: int
    y: int
    gain_db: list[Any]


@dataclass(frozen=True)
class Baseline:
    hardware: str
    threads: int
    image_size: int
    random_weights: bool
    latency_ms: float
    relative_latency: float  # in units of the fixed workload
    probes: list[Probe]


class _Yardstick:
    """About a millisecond of arithmetic, on one thread, that no inference library touches."""

    def __init__(self) -> None:
        self._values = np.linspace(1, 2, 1 << 13, dtype=np.float32)
        self._out = np.empty_like(self._values)

    def __call__(self) -> None:
        for _ in range(150):
            np.exp(self._values, out=self._out)


def _speed(engine: Engine, seconds: float) -> tuple[float, float]:
    """Latency in ms and in yardsticks, by the fastest tenth: noise only ever adds time."""
    call, yardstick, rulers = CheckedCalls(engine), _Yardstick(), []

    def paired() -> float:
        rulers.append(timed(yardstick))
        return call()

    latency, ruler = np.percentile([repeat(paired, seconds), rulers], 10, axis=1).tolist()
    return 1000 * latency, latency / ruler


def _answer(engine: Engine, buildings: str, x: int, y: int) -> Probe:
    size = engine.config.image_size
    packed = zlib.decompressobj().decompress(base64.b64decode(buildings), size * size)
    mask = np.unpackbits(np.frombuffer(packed, np.uint8), count=size * size).reshape(size, size)
    step = max(size // _SAMPLES, 1)
    gain_db = engine.predict(mask, (x, y)).path_gain_db[0, ::step, ::step]
    return Probe(buildings, x, y, gain_db.astype(float).round(2).tolist())


def _record(engine: Engine, seconds: float, scenes: list[tuple[str, int, int]]) -> Baseline:
    with engine.session() as session:
        where = hardware(session), session.threads, engine.config.image_size
    probes = [_answer(engine, *scene) for scene in scenes]
    return Baseline(*where, engine.source.random_weights, *_speed(engine, seconds), probes)


def save_baseline(engine: Engine, path: PathLike, seconds: float = SECONDS) -> None:
    with engine.session() as session:
        scenes = [
            (base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode(), *tx)
            for mask, tx, _ in session.plan.references()
        ]
    with atomic(path) as scratch:
        runs = [_record(engine, seconds / _ATTEMPTS, scenes) for _ in range(_ATTEMPTS)]
        typical = sorted(runs, key=lambda run: run.relative_latency)[_ATTEMPTS // 2]
        scratch.write_text(json.dumps(asdict(typical)) + "\n")


def check_comparable(base: Baseline, machine: str, threads: int, image_size: int) -> None:
    for what, then, now in (
        ("hardware", base.hardware, machine),
        ("thread count", base.threads, threads),
        ("image size", base.image_size, image_size),
    ):
        if then != now:
            raise InputError(
                f"The baseline's {what} is {then}, and this run's is {now}. "
                "Save a baseline here, with `radioar-engine bench --save`."
            )


def judge(
    base: Baseline,
    runs: list[Baseline],
    max_slowdown: float = MAX_SLOWDOWN,
    max_drift_db: float = MAX_DRIFT_DB,
) -> list[str]:
    """What got worse, going by the best of `runs`."""
    best, found = min(runs, key=lambda run: run.relative_latency), []
    if (slowdown := best.relative_latency / base.relative_latency - 1) > max_slowdown:
        found.append(
            f"{slowdown:.0%} slower than the baseline, beside a fixed workload "
            f"({best.latency_ms:.2f} ms against {base.latency_ms:.2f}); "
            f"{max_slowdown:.0%} is allowed"
        )
    then, now = (np.array([probe.gain_db for probe in run.probes], "f4") for run in (base, best))
    if (drift_db := rms_db(then, now)) > max_drift_db:
        found.append(f"the maps drifted by {drift_db:.2f} dB RMS; {max_drift_db:g} is allowed")
    return found


def regressions(
    engine: Engine,
    baseline: PathLike,
    seconds: float = SECONDS,
    max_slowdown: float = MAX_SLOWDOWN,
    max_drift_db: float = MAX_DRIFT_DB,
) -> list[str]:
    """Each way in which `engine` is worse than a saved baseline, in words."""
    try:
        base, runs = parse(Baseline, json.loads(Path(baseline).read_bytes())), []
        with engine.session() as session:
            check_comparable(base, hardware(session), session.threads, engine.config.image_size)
        for _ in range(_ATTEMPTS):
            runs.append(_record(engine, seconds, [(p.buildings, p.x, p.y) for p in base.probes]))
            if not (found := judge(base, runs, max_slowdown, max_drift_db)):
                break
    except InputError:
        raise
    except (OSError, ValueError, TypeError, ZeroDivisionError, zlib.error) as error:
        raise InputError(f"{baseline} is not a baseline from `bench --save`: {error}") from None
    return found
