"""The agent's side of its supervisors: making them, finding them again, and outliving one."""

import logging
import os
import secrets
import selectors
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from .folder import AgentFolder
from .supervisor import processes
from .supervisor.channel import Channel
from .supervisor.launch import MARK
from .supervisor.record import TaskAttempt, attempt_from, note, open_record, read_record

log = logging.getLogger("steppe.agent")
_SPAWNER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from supervisor.main import spawn_supervisors; sys.path.pop(); spawn_supervisors()"
)
_KILLS = 100
"""How often an orphan is killed before it is left to the kernel."""


class SupervisorLink(Channel):
    """The connection to one supervisor."""

    def __init__(self, name: str, connection: socket.socket, *, is_own: bool) -> None:
        super().__init__(connection)
        self.name, self.is_own = name, is_own
        """An earlier agent's may be of another version, and is given no further task."""
        self.attempt: TaskAttempt | None = None
        """What it is running."""
        self.idle_since = 0.0


class SupervisorPool:
    """Hands out supervisors. Each is in the `selector`, with its link as the data."""

    def __init__(self, folder: AgentFolder, selector: selectors.BaseSelector) -> None:
        self._folder, self._selector = folder, selector
        self._handle = os.open(folder.sockets, os.O_DIRECTORY)
        """A socket's path must be short, and one through this always is."""
        self._links, self._idle = set[SupervisorLink](), list[SupervisorLink]()
        self._start_spawner()

    def adopt(self) -> list[SupervisorLink]:
        """Find an earlier agent's busy supervisors, and end what its dead ones have left."""
        names = [each.name for each in self._folder.sockets.iterdir()]
        links = {name: link for name in names if (link := self._greet(name))}
        if dead := {*names} - links.keys():
            records = (read_record(str(each)) for each in self._folder.allocs.iterdir())
            for attempt in (each for record in records for each in record):
                if attempt.finished is None and attempt.supervisor in dead:
                    abandon(self._folder, attempt)
            for name in dead:
                (self._folder.sockets / name).unlink(missing_ok=True)
        for idle in (each for each in links.values() if each.attempt is None):
            self.dismiss(idle)
        return [each for each in links.values() if each.attempt]

    def _greet(self, name: str) -> SupervisorLink | None:
        link = SupervisorLink(name, socket.socket(socket.AF_UNIX), is_own=False)
        with suppress(ConnectionError, FileNotFoundError):
            link.socket.connect(self._short_path(name))
            if hello := _first_line(link):
                link.attempt = hello[1] and attempt_from(hello[1])
                return self._watch(link)
        link.socket.close()
        return None

    def take(self) -> SupervisorLink:
        """Give an idle supervisor, or a new one. It can be found before it is told anything."""
        if self._idle:
            return self._idle.pop()
        name = secrets.token_hex(8)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._short_path(name))
            listener.listen()
            link = SupervisorLink(name, socket.socket(socket.AF_UNIX), is_own=True)
            link.socket.connect(self._short_path(name))
            request = [os.fsencode(self._folder.sockets / name)], [listener.fileno()]
            try:
                socket.send_fds(self._spawner, *request)
            except ConnectionError:
                self._stop_spawner()
                self._start_spawner()
                socket.send_fds(self._spawner, *request)
        return self._watch(link)

    def release(self, link: SupervisorLink) -> None:
        """Take back one whose task has ended."""
        link.attempt, link.idle_since = None, time.monotonic()
        self._idle.append(link) if link.is_own else self.dismiss(link)

    def dismiss_idle(self, seconds: float) -> None:
        """Let those go that have had no task for so long."""
        for link in [each for each in self._idle if time.monotonic() - each.idle_since > seconds]:
            self.dismiss(link)

    def dismiss(self, link: SupervisorLink) -> None:
        """Hang up. It exits once it has no task."""
        self._links.remove(link)
        if link in self._idle:
            self._idle.remove(link)
        self._selector.unregister(link.socket)
        link.socket.close()

    def bury(self, link: SupervisorLink) -> TaskAttempt | None:
        """Clear up after one that has died. Return how its attempt ended, if that had begun."""
        self.dismiss(link)
        record = read_record(self._folder.of(link.attempt.alloc_id)) if link.attempt else ()
        own = (each for each in record if link.attempt and each.key == link.attempt.key)
        if (attempt := next(own, None)) and attempt.finished is None:
            attempt = abandon(self._folder, attempt)
        (self._folder.sockets / link.name).unlink(missing_ok=True)
        return attempt

    def close(self) -> None:
        """Hang up on all. Their tasks go on."""
        for link in [*self._links]:
            self.dismiss(link)
        self._stop_spawner()
        os.close(self._handle)

    def _short_path(self, name: str) -> str:
        return f"/proc/self/fd/{self._handle}/{name}"

    def _watch(self, link: SupervisorLink) -> SupervisorLink:
        self._links.add(link)
        self._selector.register(link.socket, selectors.EVENT_READ, link)
        return link

    def _start_spawner(self) -> None:
        self._spawner, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        crashes = os.open(self._folder.path / "supervisors.log", flags, 0o600)
        with theirs, open(crashes, "wb") as errors:
            self._spawner_process = subprocess.Popen(
                [sys.executable, "-ISX", "utf8", "-c", _SPAWNER, Path(__file__).parent],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd="/",
                env={key: os.environ[key] for key in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                start_new_session=True,
            )

    def _stop_spawner(self) -> None:
        self._spawner.close()
        self._spawner_process.wait()


def _first_line(link: SupervisorLink) -> list | None:
    """Wait for a supervisor's greeting, and read no further. Until then nothing may be started."""
    link.socket.settimeout(10)
    while True:
        try:
            messages = link.receive(most=1)
        except TimeoutError:
            log.warning("supervisor %s does not answer; has it been sent SIGSTOP?", link.name)
            continue
        if messages != []:
            link.socket.settimeout(None)
            return messages and messages[0]


def abandon(folder: AgentFolder, attempt: TaskAttempt) -> TaskAttempt:
    """End an attempt that has lost its supervisor, and record that."""
    is_same_boot = attempt.boot in ("", processes.this_boot())
    for _ in range(_KILLS if is_same_boot else 0):
        if not processes.send(signal.SIGKILL, _orphans(attempt)):
            break
        time.sleep(0.01)
    cause = "its supervisor was killed" if is_same_boot else "the machine has restarted"
    ended = attempt._replace(finished=time.time(), failed=True, message=f"lost: {cause}")
    with suppress(OSError), open(open_record(folder.of(attempt.alloc_id)), "ab") as record:
        note(record.fileno(), ended)
    return ended


def _orphans(attempt: TaskAttempt) -> list[processes.Process]:
    """Find its first process's session, all that carries its mark, and what descends from those."""
    live = [each for each in processes.all_processes() if not each.is_zombie]
    mark = f"{MARK}={attempt.supervisor}".encode()
    own = [each for each in live if mark in processes.read_proc(each.pid, "environ").split(b"\0")]
    if (first := processes.look_at(attempt.pid)) and first.born <= attempt.tick:
        own += [each for each in live if each.session == first.pid]
    found = {*own, *processes.descendants([each.pid for each in own], live)}
    return [each for each in found if each.pid != os.getpid()]
