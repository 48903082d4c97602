"""When a task is blamed for a full disk. `test_commands.py` fills a real one."""

import os
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest

from steppe.agent.supervisor import disk_watch, mounts, processes
from steppe.agent.supervisor.disk import MB
from steppe.agent.supervisor.writes import Writing, writes_of

SIZE, LIMIT = 20_000, 1024


def in_folder(used):
    """A task that keeps one file open in its own folder. `used` gives its MB at a time."""
    return SimpleNamespace(
        used=used, own=used, writes=lambda now: Writing({"big": used(now) * MB}, used(now) * MB)
    )


def elsewhere(used):
    return SimpleNamespace(**vars(in_folder(used)) | {"own": lambda _: 0})


def unpacking(used):
    """It is never seen twice with one file, and leaves each behind."""

    def writes(now):
        return Writing({f"/kept/{now}": 0}, used(now) * MB)

    return SimpleNamespace(used=used, own=lambda _: 0, writes=writes)


def churning(speed):
    """It writes files and deletes them, or writes to another disk."""

    def writes(now):
        return Writing({f"/gone/{now}": MB}, int(speed * now) * MB)

    return SimpleNamespace(used=lambda _: 1, own=lambda _: 1, writes=writes)


def at(speed):
    return lambda now: int(speed * now)


@pytest.fixture
def killed(monkeypatch):
    """Watch tasks for a minute. Give those that go, and the least MB that were free."""

    def watch(size=SIZE, **tasks):
        def statvfs(_):
            used = sum(task.used(ends.get(name, now)) for name, task in tasks.items())
            free = max(0, size - used)
            return SimpleNamespace(f_blocks=size, f_bavail=free, f_frsize=MB, f_files=0, f_favail=0)

        def present(measure):
            return measure(now)

        now, ends, watches = 0.0, {}, {}
        monkeypatch.setattr(os, "statvfs", statvfs)
        monkeypatch.setattr(os.path, "exists", lambda path: not path.startswith("/gone/"))
        monkeypatch.setattr(disk_watch, "monotonic", lambda: now)
        for name, task in tasks.items():
            watches[disk_watch.FillingWatch("", LIMIT, partial(present, task.writes))] = name
            watches[disk_watch.AllowanceWatch("", LIMIT, partial(present, task.own))] = name
        while now < 60 and (live := [each for each in watches if watches[each] not in ends]):
            now = (first := min(live, key=lambda each: each.due)).due
            if first.look():
                ends[watches[first]] = now
        return [*ends], statvfs("").f_bavail

    return watch


@pytest.mark.parametrize("size", [2000, SIZE])
@pytest.mark.parametrize("speed", [400, 1700, 5000])
@pytest.mark.parametrize("way", [in_folder, elsewhere, unpacking])
def test_only_the_task_that_fills_the_disk_goes_and_room_is_left(killed, size, speed, way):
    large, busy = in_folder(lambda now: size // 10 + int(now / 10)), churning(1000)
    names, free = killed(size, large=large, busy=busy, hog=way(at(speed)))
    assert names == ["hog"]
    assert free > size // 20


def test_several_that_fill_it_together_go_while_room_is_left(killed):
    names, free = killed(**{f"hog{n}": elsewhere(at(300)) for n in range(8)})
    assert (len(names), free > 50) == (8, True)


def test_one_that_took_all_at_once_goes_too(killed):
    small, hog = in_folder(lambda _: LIMIT), in_folder(lambda _: SIZE)
    assert killed(small=small, hog=hog) == (["hog"], 0)


def test_nobody_goes_while_there_is_room(killed):
    assert killed(large=in_folder(at(280)))[0] == []


def test_a_task_may_fill_its_ephemeral_disk_in_what_a_stranger_has_left(killed):
    stranger = SimpleNamespace(**vars(churning(0)) | {"used": lambda _: SIZE - 1500})
    assert (
        killed(stranger=stranger, task=in_folder(lambda now: min(int(100 * now), LIMIT)))[0] == []
    )


def test_what_a_process_writes_is_seen_and_what_it_reads_is_not(tmp_path):
    if not (disks := mounts.local_disks(str(tmp_path.resolve()), str(tmp_path.resolve() / "a"))):
        pytest.skip("the folder for tests is on no local disk")
    (disk,) = disks
    script = f"exec 3> made 4< {__file__}; head -c {MB} /dev/urandom >&3; sync made; echo; read x"
    ends = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path, **ends) as writer:
        writer.stdout.readline()
        seen = writes_of([processes.look_at(writer.pid)], disk)
    assert [*seen.files] == [str(tmp_path.resolve() / "made")]
    assert MB <= seen.since(Writing({}, 0)) < 2 * MB


def test_a_path_is_on_its_deepest_mount_and_a_remote_one_is_left_alone(monkeypatch):
    table = b"""1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 0:40 / /home rw shared:1 - nfs4 files:/home rw
3 1 8:2 / /big\\040data rw - xfs /dev/sdb rw
4 1 8:2 /scratch /scratch rw - xfs /dev/sdb rw"""
    monkeypatch.setattr(mounts, "read_proc", lambda *_: table)
    assert mounts.local_disks("/home/ann", "/homes", "/tmp", "/big data/x") == [
        mounts.Disk("/", frozenset({1})),
        mounts.Disk("/big data", frozenset({3, 4})),
    ]
