"""The host's cycle collector is on again after any pauses."""

import gc
from contextlib import ExitStack

from steppe.control.collector import collector_paused


def test_a_pause_that_ends_just_as_another_begins_leaves_it_on(monkeypatch):
    def look_and_be_overtaken(look=gc.isenabled):
        found = look()
        first.close()
        return found

    first = ExitStack()
    first.enter_context(collector_paused())
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", look_and_be_overtaken)
        with collector_paused():
            pass
    was_enabled = gc.isenabled()
    gc.enable()
    assert was_enabled


def test_a_host_that_has_it_off_keeps_it_off():
    gc.disable()
    try:
        with collector_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
