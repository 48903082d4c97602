"""Time two commands, from starting the process to its exit."""

import os
import statistics
import subprocess
import time

from rigs.processes import STEPPE, serving

RUNS, TOKEN = 20, "bench"


def run_once(words: str, settings: dict[str, str]) -> float:
    started, environment = time.perf_counter(), os.environ | settings
    subprocess.run([STEPPE, *words.split()], env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def report(words: str, **settings: str) -> None:
    seconds = [run_once(words, settings) for _ in range(RUNS)]
    print(
        f"steppe {words}: median {statistics.median(seconds):.3f} s "
        f"({min(seconds):.3f} to {max(seconds):.3f} in {RUNS} runs)"
    )


if __name__ == "__main__":
    report("--help")
    with serving("--token", TOKEN) as url:
        report("run --detach -- true", STEPPE_ADDR=url, STEPPE_TOKEN=TOKEN)
