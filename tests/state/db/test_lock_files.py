"""Whoever may use a store can tell whether its servers are alive."""

import os
from pathlib import Path

from steppe.state.db.servers import is_held, new_lock

NOBODY = 65534


def test_a_lock_has_the_stores_mode_and_owner_whatever_the_umask(tmp_path):
    (store := tmp_path / "s.db").touch()
    store.chmod(0o660)
    if os.geteuid() == 0:
        os.chown(store, NOBODY, NOBODY)
    usual = os.umask(0o077)
    try:
        with new_lock(lock := tmp_path / "lock", store):
            assert is_held(lock)
    finally:
        os.umask(usual)
    ours, its = ((each.st_mode, each.st_uid, each.st_gid) for each in map(os.stat, (lock, store)))
    assert ours == its
    assert not is_held(lock)


def test_one_that_may_not_be_read_keeps_no_server_alive(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    (lock := tmp_path / "lock").touch()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", refuse)
        held = is_held(lock)
    assert not held
