"""Nomad's HTTP API over a `Cluster`. It needs the `server` extra."""

try:
    from .server import Server
except ModuleNotFoundError as error:
    error.add_note("steppe.api needs an extra; in Steppe's folder, run: pip install '.[server]'")
    raise

__all__ = ["Server"]
