"""Running `steppe` as a process, and waiting for it."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from steppe.structs import StoreError

STEPPE, TOKEN = str(Path(sys.executable).with_name("steppe")), "secret"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition: Callable[[], object], seconds: float = 120) -> None:
    """Wait for a condition, and for a server that is not yet there."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(StoreError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError(f"gave up after {seconds} s")


@contextmanager
def steppe(folder: str, *words: str) -> Iterator[int]:
    """Run a command with the `TOKEN` for the length of a block, and give its process's ID."""
    command, env = [STEPPE, *words], {"STEPPE_TOKEN": TOKEN}
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def serving(*options: str, store: Path | str = "steppe.db") -> Iterator[str]:
    """Run a server on a store, by default an empty one, and give its address."""
    with TemporaryDirectory(dir=".") as folder:  # the system's temporary folder may be in memory
        words = [STEPPE, "--db", store, "server", "--bind", "127.0.0.1:0", *options]
        with subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr is not None
                yield server.stderr.readline().split()[-1]
            finally:
                server.terminate()
