"""Nomad's HTTP API over a `Cluster`. It needs the `server` extra."""

from .server import Server

__all__ = ["Server"]
