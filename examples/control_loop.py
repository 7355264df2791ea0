"""A control loop that never waits for a map.

Every 10 ms it picks a transmit power for one receiver, from the newest radio map. The transmitter
moves, so maps are renewed on another thread: the engine releases the GIL while it computes.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from radioar_engine import Engine

PERIOD_S, TICKS = 0.010, 100
TARGET_DBM, MAX_POWER_DBM = -85.0, 23.0
RECEIVER_X, RECEIVER_Y = 200, 128

buildings = np.zeros((256, 256), bool)
buildings[100:156, 110:150] = True

# One thread for the engine leaves the other cores to the work that has deadlines.
with Engine(threads=1) as engine, ThreadPoolExecutor(1) as background:
    # The first map comes before the first deadline.
    newest, pending = engine.predict(buildings, (60, 28)), None
    started, missed, renewed = time.monotonic(), 0, 0
    for tick in range(TICKS):
        if pending and pending.done():
            newest, pending, renewed = pending.result(), None, renewed + 1
        pending = pending or background.submit(engine.predict, buildings, (60, 28 + tick))

        gain_db = newest.path_gain_db[0, RECEIVER_Y, RECEIVER_X]
        power_dbm = min(TARGET_DBM - gain_db, MAX_POWER_DBM)
        if tick % 20 == 0:
            print(f"tick {tick}: path gain {gain_db:.1f} dB, so transmit at {power_dbm:.1f} dBm")

        spare_s = started + (tick + 1) * PERIOD_S - time.monotonic()
        missed += spare_s < 0
        time.sleep(max(spare_s, 0))
print(f"{renewed} new maps; {missed} of {TICKS} deadlines missed")
