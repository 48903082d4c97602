"""Nomad's HTTP API over a `Cluster`. It needs the `server` extra."""
