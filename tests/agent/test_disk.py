"""When a task is blamed for a full disk. `test_commands.py` fills a real one."""

import os
from types import SimpleNamespace

import pytest

from steppe.agent.supervisor import disk
from steppe.agent.supervisor.disk import MB

SIZE, LIMIT = 20_000, 300


@pytest.fixture
def first_killed(monkeypatch):
    """Watch tasks, each a function from the time to its MB. Give the first to go, and when."""

    def watch(**tasks):
        def statvfs(_):
            free = max(0, SIZE - sum(used(now) for used in tasks.values()))
            return SimpleNamespace(f_blocks=SIZE, f_bavail=free, f_frsize=MB, f_files=0, f_favail=0)

        now = 0.0
        monkeypatch.setattr(os, "statvfs", statvfs)
        monkeypatch.setattr(disk, "monotonic", lambda: now)
        watches = {k: disk.DiskWatch("", LIMIT, lambda k=k: tasks[k](now)) for k in tasks}
        while now < 60:
            name = min(watches, key=lambda each: watches[each].due)
            now = watches[name].due
            if watches[name].look():
                return name, statvfs("").f_bavail
        return None

    return watch


@pytest.mark.parametrize("speed", [500, 1700, 3000])
def test_a_fast_writer_goes_before_the_disk_is_full_and_before_others(first_killed, speed):
    name, free = first_killed(large=lambda _: 1000, hog=lambda now: int(speed * now))
    assert (name, free > 0) == ("hog", True)


def test_one_that_has_stopped_growing_goes_too(first_killed):
    assert first_killed(small=lambda _: LIMIT, hog=lambda _: SIZE) == ("hog", 0)


def test_nobody_goes_while_there_is_room(first_killed):
    assert first_killed(large=lambda now: int(100 * now)) is None
