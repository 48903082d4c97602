"""What a command that runs for long does with its process."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def running_as_one(stop: Callable[[], object]) -> Iterator[None]:
    """Log to standard error, and have SIGTERM and SIGINT call `stop`, for the length of a block."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger().addHandler(handler)
    signals = (signal.SIGTERM, signal.SIGINT)
    before = {each: signal.signal(each, lambda *_: stop()) for each in signals}
    try:
        yield
    finally:
        for each, action in before.items():
            signal.signal(each, action)
        logging.getLogger().removeHandler(handler)
