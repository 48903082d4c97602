"""Time `steppe --help`, from starting the process to its exit."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNS = 20


def run_once() -> float:
    started = time.perf_counter()
    subprocess.run(
        [Path(sys.executable).with_name("steppe"), "--help"], check=True, capture_output=True
    )
    return time.perf_counter() - started


if __name__ == "__main__":
    seconds = [run_once() for _ in range(RUNS)]
    print(
        f"steppe --help: median {statistics.median(seconds):.3f} s "
        f"({min(seconds):.3f} to {max(seconds):.3f} in {RUNS} runs)"
    )
