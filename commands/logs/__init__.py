"""Showing what tasks print: `job logs`, `alloc logs`, and the output of `steppe run`."""
