"""Does `bench --compare` pass unchanged runs, and catch a planted 20% slowdown?

Each run is a new process, as in a user's CI.
"""

import argparse
import subprocess
import sys
import tempfile

# Every call takes a fifth longer than it would have.
_PLANT = """
import time
from radioar_engine import Engine
predict = Engine.predict
def slower(*args):
    started = time.perf_counter()
    result = predict(*args)
    end = started + 1.2 * (time.perf_counter() - started)
    while time.perf_counter() < end:
        pass
    return result
Engine.predict = slower
"""


def bench(folder: str, options: list[str], prelude: str = "") -> str:
    script = f"{prelude}\nimport sys, radioar_engine.cli as cli; sys.exit(cli.main())"
    command = [sys.executable, "-c", script, "bench", *options]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ran.returncode and "slower than the baseline" not in ran.stderr:
        raise SystemExit(ran.stderr)
    return "failed" if ran.returncode else "passed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `bench`.")
    options = parser.parse_known_args()[1]
    with tempfile.TemporaryDirectory() as folder:
        bench(folder, [*options, "--save", "base.json"])
        for name, count, prelude in (("unchanged", 20, ""), ("20% slower", 5, _PLANT)):
            runs = [
                bench(folder, [*options, "--compare", "base.json"], prelude) for _ in range(count)
            ]
            print(f"{name}: {runs.count('passed')} passed, {runs.count('failed')} failed")
