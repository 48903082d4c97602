"""Making a task's folder, and starting its first process.

An allocation's folder stays the agent's own, so no task can swap what is directly in it. Whatever
lies deeper is the task's, and is touched only with the task's own rights.
"""

import binascii
import errno
import os
import pwd
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

SHARED = "alloc"
MARK = "STEPPE_SUPERVISOR"
"""The variable by which a task's processes are known if their supervisor is killed."""


class StartOrder(NamedTuple):
    """All that a supervisor needs to run one attempt of a task."""

    alloc_id: str
    task: str
    number: int
    folder: str
    """The allocation's."""
    home: str
    """The name of the task's own folder in that."""
    user: str
    """The account to take, or empty to keep the agent's."""
    argv: list[str]
    env: dict[str, str]
    work_dir: str
    work_dir_optional: bool
    files: dict[str, str]
    """What to write under its folder, in Base64."""
    links: dict[str, str]
    cores: list[int]
    memory: int
    """In MB, or 0 for no limit."""
    disk: int
    log_files: int
    """0 if its output is not kept."""
    log_size: int
    kill_signal: int
    kill_timeout: float
    tells_start: bool
    """Whether other tasks may be waiting for its start."""


class CannotStart(Exception):
    """Says why a task cannot start, with the exit code that a shell would give."""

    def __init__(self, message: str, code: int = 126) -> None:
        super().__init__(message)
        self.code = code


def account_for(user: str) -> pwd.struct_passwd:
    """Look up a task's account. The agent's own need not be listed, as in a container."""
    try:
        return pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid())
    except KeyError:
        if user:
            raise CannotStart(f'this node has no account "{user}"') from None
        own = str(os.geteuid())
        return pwd.struct_passwd((own, "", os.geteuid(), os.getegid(), "", "/", ""))


@contextmanager
def acting_as(account: pwd.struct_passwd) -> Iterator[None]:
    """Have only an account's rights in a block. A program started in it cannot get root's back."""
    if account.pw_uid == os.geteuid():
        yield
        return
    own_group, own_groups = os.getegid(), os.getgroups()
    try:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setresgid(account.pw_gid, account.pw_gid, account.pw_gid)
        os.setresuid(account.pw_uid, account.pw_uid, 0)  # exec replaces the saved ID
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(own_group, own_group, own_group)
        os.setgroups(own_groups)


def make_folders(order: StartOrder, account: pwd.struct_passwd) -> None:
    """Make the task's folder and the shared one. Root gives up the latter to any other account."""
    for path in (f"{order.folder}/{SHARED}", f"{order.folder}/{order.home}"):
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
        if account.pw_uid != os.geteuid() and os.lstat(path).st_uid == 0:
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)


def furnish(order: StartOrder) -> None:
    """Fill the task's folder, and enter the one that it works in. Call it as the task's account."""
    os.chdir(f"{order.folder}/{order.home}")
    if order.number == 0:
        os.mkdir("local")
        for path in (*order.files, *order.links):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        for path, content in order.files.items():
            with open(path, "wb") as file:
                file.write(binascii.a2b_base64(content))
        for path, target in order.links.items():
            os.symlink(target, path)
    if order.work_dir:
        try:
            os.chdir(order.work_dir)
        except OSError as error:
            if not order.work_dir_optional:
                raise CannotStart(f'cannot work in "{order.work_dir}": {error.strerror}') from None


def spawn(order: StartOrder, env: dict[str, str], stdout: int, stderr: int) -> int:
    """Start the task in a session of its own. The C library does not copy this process for it."""
    try:
        with _searching(env["PATH"]), _pinned(order.cores):
            return os.posix_spawnp(
                order.argv[0],
                order.argv,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, stdout, 1), (os.POSIX_SPAWN_DUP2, stderr, 2)],
                setsid=True,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
            )
    except OSError as error:
        code = 127 if error.errno == errno.ENOENT else 126
        why = "; ".join(filter(None, [error.strerror, _likely_cause(order.argv[0], error)]))
        raise CannotStart(f'cannot run "{order.argv[0]}": {why}', code) from None


def _likely_cause(program: str, error: OSError) -> str:
    """Name the usual mistake behind an error, if there is one."""
    if error.errno == errno.ENOEXEC:
        return "a script needs a first line such as #!/bin/sh"
    if error.errno != errno.ENOENT:
        return ""
    if not os.path.isfile(program):
        return "no shell splits it into words, unless you run sh -c" if " " in program else ""
    if "/" in program:
        return "it is there, but the interpreter that it names is not"
    return f"it is not in the PATH, so write ./{program}"


@contextmanager
def _searching(path: str) -> Iterator[None]:
    """Have a task's PATH in a block. It must be gone before this process is root again."""
    os.putenv("PATH", path)
    try:
        yield
    finally:
        os.unsetenv("PATH")


@contextmanager
def _pinned(cores: list[int]) -> Iterator[None]:
    """Keep to some cores in a block. The node numbers those that the agent may use from 0."""
    if not cores:
        yield
        return
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {allowed[each % len(allowed)] for each in cores})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
