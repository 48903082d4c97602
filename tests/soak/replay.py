"""Playing a history with every check, and shrinking one that fails."""

import logging
import math
import re
import tempfile
import time
import traceback
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from unittest.mock import patch

from soak import invariants
from soak.history import history_of
from soak.invariants import Finding, Observer, require
from soak.world import Nothing, World
from steppe.scheduler.queues import outlook
from steppe.structs import Conflict, InvalidInput, NotFound

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


@contextmanager
def _complaints():
    """What Steppe logs as an error, such as a scheduler that raised or a job that it put off."""
    handler, logger = BufferingHandler(1000), logging.getLogger("steppe")
    handler.setLevel(logging.ERROR)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


# A unit that rests from a search is rightly behind a fresh look, with which the checks compare.
@patch.multiple(outlook, _STEPS_IN_CYCLE=math.inf, _MOST_WASTE=math.inf)
def play(history, *, only_last=False):
    """Returns the first `Finding` or None, and a count of what happened.

    A finding's `history` has the steps up to it, with a label for each thing that was picked.
    """
    with tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder, _complaints() as complaints:
        world, observer, played = World(Path(folder, "steppe.db")), Observer(), []
        state = None
        try:
            for step in history:
                played.append([])
                _step(world, observer, step, played[-1], complaints)
                before, state = state, (world.cluster, world.cluster.index, world.clock.now())
                if len(played) == len(history) or not (only_last or state == before):
                    invariants.check_store(world)
                    invariants.check_waiting(world)
                    observer.check_ledger(world)
                    invariants.check_maintenance(world)
        except Exception as error:
            finding = error if isinstance(error, Finding) else _crash(error)
            finding.history = played
            return finding, observer.seen
        finally:
            world.shut()
    return None, observer.seen


def _crash(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    kind = f"{type(error).__name__} in {place.name}"
    return Finding(kind, "".join(traceback.format_exception(error, limit=-6)))


def _step(world, observer, actions, played, complaints):
    for name, keywords in actions:
        index, world.picked = world.cluster.index, None
        played.append((name, keywords))
        try:
            getattr(world, name)(**keywords)
        except (Nothing, Conflict, InvalidInput, NotFound):
            require(world.cluster.index == index, "a refusal wrote something", name)
            played.pop()
        else:
            played[-1] = name, keywords | ({"pick": world.picked} if "pick" in keywords else {})
        observer.follow(world)
        world.ordered.clear()
        world.resized.clear()
    invariants.settle(world)
    for each in complaints:
        raise Finding("it logged an error", logging.Formatter().format(each))
    observer.follow(world)
    observer.seen["reservation held"] += len(world.cluster.reservations())


def shrink(finding, seconds=120):
    """The same kind of finding, with every step, action and keyword gone that could go in time."""
    deadline, best = time.process_time() + seconds, [finding]

    def still_fails(history):
        found = time.process_time() < deadline and play(history, only_last=True)[0]
        if same := found and found.kind == finding.kind:
            best.append(found)
        return same

    before, history = None, _fewest_subjects(finding.history, still_fails)
    while history != before:
        before = history
        history = _simplest(_fewest(history, still_fails), still_fails)
    return best[-1]


def _fewest_subjects(history, still_fails):
    """Drop all the actions on one job, node, queue or volume at once."""

    def subject(name, keywords):
        return re.split("[./]", keywords.get("name") or keywords.get("pick") or name)[0]

    def about(subjects):
        steps = [[each for each in step if subject(*each) in subjects] for step in history]
        return [*filter(None, steps)]

    subjects = [*dict.fromkeys(subject(*each) for step in history for each in step)]
    kept = _fewest(subjects, lambda some: still_fails(about(some)))
    return history if kept == subjects else about(kept)


def _fewest(items, still_fails):
    """Drop runs of items, long ones first."""
    size = len(items) // 2
    while size:
        for start in reversed(range(0, len(items), size)):
            if still_fails(shorter := items[:start] + items[start + size :]):
                items = shorter
        size //= 2
    return items


def _simplest(value, still_fails):
    """Drop what can go from the lists and keywords inside a value, at any depth."""
    if not isinstance(value, list | tuple | dict):
        return value
    for key in list(value) if isinstance(value, dict) else reversed(range(len(value))):
        if not isinstance(value, tuple) and still_fails(smaller := _with(value, key)):
            value = smaller
        else:
            inner = _simplest(value[key], lambda v, k=key, of=value: still_fails(_with(of, k, v)))
            value = _with(value, key, inner)
    return value


def _with(value, key, *replacement):
    if isinstance(value, dict):
        kept = {name: each for name, each in value.items() if name != key or replacement}
        return kept | dict.fromkeys([key] if replacement else [], *replacement)
    return type(value)([*value[:key], *replacement, *value[key + 1 :]])


def report(seed, *, shrinks=True):
    """The words for a seed's finding, or None if it has none, and a count of what happened."""
    finding, seen = play(history_of(seed))
    if finding is None:
        return None, seen
    lines = [f"seed {seed}, step {len(finding.history)}: {finding}"]
    if shrinks:
        finding = shrink(finding)
        lines += [f"Shrunk to this history, which `play` takes: {finding}", "["]
        lines += [*(f"    {step}," for step in finding.history), "]"]
    return "\n".join(lines), seen
