"""Sweeps: resuming, bad scenes, and a real local Ray instance."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from support import town

COUNT = 60


@pytest.fixture(autouse=True)
def _scenes(cli):
    Path("scenes").mkdir()
    for i in range(COUNT):
        Image.fromarray(town(80 + i, 120)).save(f"scenes/s{i}.png")
        Path(f"scenes/s{i}.csv").write_text(f"x,y\n{i},10\n110,{i}\n")


def finished(folder):
    return {path.parent.name: path for path in Path(folder).glob("[!.]*/gain.npy")}


def start(*args):
    command = [sys.executable, "-m", "radioar_engine", "sweep", "scenes", "-o", "out", *args]
    process = subprocess.Popen(command)
    while len(finished("out")) < 3 and process.poll() is None:
        time.sleep(0.005)
    return process


def check_all(engine):
    assert len(finished("out")) == COUNT
    for i in range(COUNT):
        expected = engine.predict(town(80 + i, 120), [(i, 10), (110, i)]).path_gain_db
        np.testing.assert_allclose(np.load(f"out/s{i}/gain.npy"), expected, atol=1e-3)


def test_a_killed_sweep_resumes_with_nothing_lost_or_done_twice(cli, engine):
    with start() as process:
        process.kill()
    before = {name: path.stat().st_mtime_ns for name, path in finished("out").items()}
    assert 0 < len(before) < COUNT
    assert (
        f"{COUNT - len(before)} done, {len(before)} done before"
        in cli("sweep", "scenes", "-o", "out").out
    )
    assert (
        before.items()
        <= {n: path.stat().st_mtime_ns for n, path in finished("out").items()}.items()
    )
    assert not list(Path("out").glob(".*"))
    check_all(engine)


def test_bad_scenes_are_reported_and_the_rest_go_on(cli):
    Path("scenes/s1.png").write_bytes(b"not a picture")
    Path("scenes/s2.csv").write_text("x,y\n60,55\n")
    args = ["sweep", *(f"scenes/s{i}.png" for i in range(4)), "-o", "out"]
    assert "2 done, 0 done before, 2 failed" in cli(*args, fails="failures.json").out
    failures = json.loads(Path("out/failures.json").read_text())
    assert ("not a PNG" in failures["s1"], "inside a building" in failures["s2"]) == (True, True)

    Path("scenes/s2.csv").write_text("x,y\n5,5\n")
    Path("scenes/s0.csv").write_text("x,y\n5,5\n")
    earlier = Path("out/s0/gain.npy").read_bytes()
    ran = cli(*args, fails="failures.json")
    assert "1 done, 1 done before, 2 failed" in ran.out
    assert "made from another scene, sites" in ran.err
    assert Path("out/s0/gain.npy").read_bytes() == earlier


def test_ray_survives_a_killed_worker_and_equals_the_local_run(engine):
    pytest.importorskip("ray")
    killed = []
    with start("--ray", "--workers", "2") as process:
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if not killed and "SweepWorker" in " ".join(child.cmdline()):
                    child.kill()
                    killed.append(len(finished("out")))
    assert process.returncode == 0
    assert killed[0] < COUNT
    check_all(engine)
