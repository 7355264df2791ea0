"""Keeps a sweep's folder. A scene's results appear there all at once or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from radioar.errors import InputError, RadioARError
from radioar.files import atomic
from radioar_engine import Engine
from radioar_engine.sweep.jobs import Job, Source

FAILURES = "failures.json"
_MARK = ".inputs"  # in each scene's folder: the fingerprint of what it was made from
_SCRATCH = ".partial"

# Fills each job's folder, and yields the job's name with why it failed, if it did.
Executor = Callable[[Iterable[tuple[Job, Path]]], Iterator[tuple[str, str | None]]]


@dataclass
class Outcome:
    done: int = 0
    kept: int = 0  # from an earlier run
    failures: dict[str, str] = field(default_factory=dict)


def attempt(job: Job, engine: Engine, folder: Path) -> str | None:
    """Why the job failed, if it did. A full disk is not the scene's fault, and raises."""
    try:
        job.run(engine, folder)
    except (RadioARError, MemoryError) as error:
        return str(error) or "Out of memory."
    return None


def locally(engine: Engine) -> Executor:
    return lambda work: ((job.name, attempt(job, engine, folder)) for job, folder in work)


def sweep(
    sources: dict[str, Source],
    load: Callable[[str, Source], Job],
    execute: Executor,
    output: Path,
    model: str,
) -> Outcome:
    """`model` identifies the plan, so that results of two plans are never mixed."""
    outcome, scratch = Outcome(), output / _SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    own = Path(tempfile.mkdtemp(dir=scratch))
    bar = tqdm(total=len(sources), desc="scenes", delay=1, mininterval=1)

    def fail(name: str, cause: str) -> None:
        outcome.failures[name] = cause
        bar.write(f"{name}: {cause}", file=bar.fp)

    def due() -> Iterator[tuple[Job, Path]]:
        for name, source in sources.items():
            try:
                job = load(name, source)
                if _is_done(output / name, fingerprint := job.fingerprint(model)):
                    outcome.kept += 1
                    bar.update()
                    continue
            except (InputError, MemoryError) as error:
                fail(name, str(error) or "Out of memory.")
                bar.update()
                continue
            (own / name).mkdir()
            (own / name / _MARK).write_text(fingerprint)
            yield job, own / name

    try:
        for name, cause in execute(due()):
            if cause is None:
                _publish(own / name, output / name)
                outcome.done += 1
            else:
                fail(name, cause)
            bar.update()
    finally:
        bar.close()
        shutil.rmtree(scratch, ignore_errors=True)
    with atomic(output / FAILURES) as path:
        path.write_text(json.dumps(outcome.failures, indent=2) + "\n")
    return outcome


def _is_done(folder: Path, fingerprint: str) -> bool:
    if not folder.exists():
        return False
    if not ((folder / _MARK).is_file() and (folder / _MARK).read_text() == fingerprint):
        raise InputError(
            f"{folder} was made from another scene, sites, plan or options, and is left as it is. "
            "Delete it, or sweep into a new folder."
        )
    return True


def _publish(finished: Path, target: Path) -> None:
    for path in finished.iterdir():  # or a power cut could leave a finished scene with empty files
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    finished.rename(target)
