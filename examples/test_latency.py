"""A latency and accuracy guard for your own test suite.

Record the baseline once, on the machine that runs the suite:

    radioar-engine bench --save latency.json
"""

from radioar_engine import Engine
from radioar_engine.bench import regressions


def test_the_radio_map_engine_is_no_slower_and_gives_the_same_maps():
    with Engine(threads=1) as engine:  # or Engine("yours.plan", threads=1)
        assert regressions(engine, "latency.json", max_slowdown=0.10) == []
