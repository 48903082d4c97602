"""Measuring what a piece of code keeps in memory."""

import tracemalloc


def traced_bytes():
    """What is held of all that was allocated since `tracemalloc.start`, in blocks under 4 MiB.

    A larger one is a table of the interpreter's, such as that of interned strings. It can be
    rebuilt at any time in a long run, and would then count whole.
    """
    return sum(each.size for each in tracemalloc.take_snapshot().traces if each.size < 4 * 2**20)
