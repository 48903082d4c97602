"""Raising the soft limit of open files, and starting other programs without it."""

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Code run between fork and exec could deadlock in a process that has threads.
_LAUNCH = """
import errno, os, resource, signal, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[1]), int(sys.argv[2])))
for each in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(each, signal.SIG_DFL)
try:
    os.execvp(sys.argv[3], sys.argv[3:])
except OSError as error:
    hint = "; a script must begin with a #! line" * (error.errno == errno.ENOEXEC)
    sys.exit(f"it cannot be run: {error.strerror}{hint}")
"""


def launcher() -> list[str]:
    """Give the words to put before a command so that it runs under the present limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return [] if soft == hard else [sys.executable, "-I", "-S", "-c", _LAUNCH, str(soft), str(hard)]


@contextmanager
def allowing(most: int) -> Iterator[None]:
    """Raise the soft limit to `most`, or as near to it as the system allows."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = most if hard == resource.RLIM_INFINITY else min(most, hard)
    while 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower bound of its own
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            break
        wanted //= 2
    try:
        yield
    finally:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, before)
