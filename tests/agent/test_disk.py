"""When a task is blamed for a full disk. `test_commands.py` fills a real one."""

import os
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest

from steppe.agent.supervisor import disk_watch, mounts, processes
from steppe.agent.supervisor.disk import MB, StoredFile, changed_files
from steppe.agent.supervisor.traces import Traces
from steppe.agent.supervisor.writes import Writing, writes_of

SIZE, LIMIT = 20_000, 1024


class Writer:
    """A task that writes so many MB a second into files of a size, in a folder."""

    def __init__(self, speed, each=10**9, *, folder="work", seen=True, keeps=None, most=10**9):
        self.speed, self.each, self.folder = speed, each, folder
        self.seen, self.keeps, self.most = seen, keeps, most
        self.now = 0.0

    @property
    def written(self):
        return min(self.speed * self.now, self.most)

    @property
    def used(self):
        whole, part = divmod(self.written, self.each)
        return self.written if self.keeps is None else min(whole, self.keeps) * self.each + part

    def files(self, since=0):
        last, part = divmod(self.written, self.each)
        first = max(since // self.each, 0 if self.keeps is None else last - self.keeps)
        sizes = dict.fromkeys(range(int(first), int(last)), self.each) | {int(last): part}
        name = self.folder + ("/{}" if self.keeps is None else "/latest")
        return {(id(self), n): StoredFile(name.format(n), int(mb * MB)) for n, mb in sizes.items()}

    def writing(self):
        return Writing(self.files(self.written) if self.seen else {}, int(self.written * MB))


class Piping(Writer):
    """All that it writes goes to a pipe, or to another disk."""

    used, files = 0, lambda *_: {}


@pytest.fixture
def killed(monkeypatch):
    """Watch tasks for a minute. Give those that go, and the MB that are free in the end."""

    def watch(size=SIZE, taken=0, **tasks):
        def statvfs(_):
            free = int(max(0, size - taken - sum(task.used for task in tasks.values())))
            return SimpleNamespace(f_blocks=size, f_bavail=free, f_frsize=MB, f_files=0, f_favail=0)

        def scan(name, folders, since, _):
            reached = (t for t in tasks.values() if t is tasks[name] or t.folder == "work")
            here = (each for each in reached if each.folder in folders)
            return {k: f for t in here for k, f in t.files(min(t.speed * since, t.written)).items()}

        now, ends, watches = 0.0, [], {}
        monkeypatch.setattr(os, "statvfs", statvfs)
        monkeypatch.setattr(disk_watch, "monotonic", lambda: now)
        monkeypatch.setattr(
            "steppe.agent.supervisor.traces.time",
            SimpleNamespace(time=lambda: now, monotonic=lambda: now),
        )
        for name, task in tasks.items():
            traces = Traces(task.writing, partial(scan, name), ["own"], ["work"])
            own = partial(lambda task: int(task.used) * (task.folder == "own"), task)
            watches[disk_watch.FillingWatch("", LIMIT, traces)] = name
            watches[disk_watch.AllowanceWatch("", LIMIT, own)] = name
        while now < 60 and (live := [each for each in watches if watches[each] not in ends]):
            now = (first := min(live, key=lambda each: each.due)).due
            for name in tasks.keys() - ends:
                tasks[name].now = now
            ends += [watches[first]] * bool(first.look())
        return ends, statvfs("").f_bavail

    return watch


@pytest.mark.parametrize("size", [2000, SIZE])
@pytest.mark.parametrize("speed", [400, 5000])
@pytest.mark.parametrize(
    "way",
    [
        pytest.param({"folder": "own"}, id="one file in its folder"),
        pytest.param({}, id="one file elsewhere"),
        pytest.param({"each": 4}, id="many files"),
        pytest.param({"each": 4, "seen": False}, id="many that are never seen open"),
        pytest.param({"each": 4, "seen": False, "folder": "own"}, id="those in its folder"),
    ],
)
def test_only_the_task_that_fills_the_disk_goes_and_room_is_left(killed, size, speed, way):
    others = {"logs": Writer(0.1), "saves": Writer(300, size // 150, keeps=1)}
    names, free = killed(size, **others, hog=Writer(speed, **way))
    assert names == ["hog"]
    assert free > min(size, 8192) // 25


def test_one_that_writes_much_to_pipes_is_not_blamed_for_a_neighbours_file(killed):
    assert killed(pipes=Piping(5000), hog=Writer(400))[0] == ["hog"]


def test_several_that_fill_it_together_go_while_room_is_left(killed):
    names, free = killed(**{f"hog{n}": Writer(300) for n in range(8)})
    assert (len(names), free > 50) == (8, True)


def test_one_that_took_all_at_once_goes_too(killed):
    small, hog = (Writer(10**9, folder="own", most=most) for most in (LIMIT, SIZE))
    assert killed(small=small, hog=hog) == (["hog"], 0)


def test_nobody_goes_while_there_is_room(killed):
    assert killed(large=Writer(280))[0] == []


def test_a_task_may_fill_its_ephemeral_disk_in_what_a_stranger_has_left(killed):
    assert killed(taken=SIZE - LIMIT - 100, task=Writer(100, most=LIMIT))[0] == []


def test_what_a_process_writes_is_seen_and_what_it_reads_is_not(tmp_path):
    if not (disks := mounts.local_disks(str(tmp_path.resolve()), str(tmp_path.resolve() / "a"))):
        pytest.skip("the folder for tests is on no local disk")
    (disk,) = disks
    script = f"exec 3> made 4< {__file__}; head -c {MB} /dev/urandom >&3; sync made; echo; read x"
    ends = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path, **ends) as writer:
        writer.stdout.readline()
        seen = writes_of([processes.look_at(writer.pid)], disk)
    assert [each.path for each in seen.files.values()] == [str(tmp_path.resolve() / "made")]
    assert MB <= seen.total < 2 * MB


def test_a_search_counts_a_file_once_and_leaves_links_and_mounts_alone(tmp_path):
    for name in ("here/deep", "here/mounted", "outside"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").touch()
    (tmp_path / "here/link").symlink_to(tmp_path / "outside")
    (tmp_path / "here/deep/file2").hardlink_to(tmp_path / "here/deep/file")
    found = changed_files({f"{tmp_path}/here/mounted"}, [f"{tmp_path}/here"])
    assert sorted(each.path.rpartition("/")[2][:4] for each in found.values()) == [
        "deep",
        "file",
        "link",
    ]


def test_a_path_is_on_its_deepest_mount_and_a_remote_one_is_left_alone(monkeypatch):
    table = b"""1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 0:40 / /home rw shared:1 - nfs4 files:/home rw
3 1 8:2 / /big\\040data rw - xfs /dev/sdb rw
4 1 8:2 /scratch /odd\rname rw - xfs /dev/sdb rw
"""
    monkeypatch.setattr(mounts, "read_proc", lambda *_: table)
    disks = mounts.local_disks("/home/ann", "/homes", "/tmp", "/big data/x")
    assert [(each.path, each.mount_ids, each.folders) for each in disks] == [
        ("/", {1}, ["/homes", "/tmp"]),
        ("/big data", {3, 4}, ["/big data/x"]),
    ]
