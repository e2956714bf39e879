"""How long `status` takes on a small store, against importing Polars and pyarrow.

python benchmarks/startup.py

Each is run in a new process, in turns, and the medians of the wall times are compared. It fails
if `status` takes more than `MOST_RATIO` times as long.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

MOST_RATIO = 1.5
REPEATS = 21
IMPORTS = [sys.executable, "-c", "import polars, pyarrow"]
STATUS = [Path(sys.executable).with_name("tidycircuits"), "status", "two-route"]


def seconds(command):
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


pairs = [(seconds(IMPORTS), seconds(STATUS)) for _ in range(REPEATS)]
imports, status = (statistics.median(times) for times in zip(*pairs, strict=True))
print(f"importing Polars and pyarrow: {imports:.3f} s")
print(f"status two-route: {status:.3f} s, or {status / imports:.2f} times as long")
sys.exit(status / imports > MOST_RATIO)
