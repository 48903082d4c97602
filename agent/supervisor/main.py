"""The spawner, which forks a supervisor for each socket that it gets, and a supervisor's loop."""

import ctypes
import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from .channel import Channel
from .launch import StartOrder
from .record import TaskAttempt
from .task import Supervised

_PR_SET_CHILD_SUBREAPER = 36
_HEARD = ("CHLD", "HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "TSTP", "TTIN", "TTOU")
"""They only wake it. Unlike ignoring a signal, that is not passed on to a task."""


def spawn_supervisors() -> None:
    """Serve the agent on standard input, until that goes."""
    agent, libc = socket.socket(fileno=os.dup(0)), ctypes.CDLL(None, use_errno=True)
    os.dup2(1, 0)  # the null device, which tasks get as their input
    os.umask(0o022)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    gc.freeze()
    while (request := socket.recv_fds(agent, 4096, 1))[0]:
        path, (listener,) = os.fsdecode(request[0]), request[1]
        os.set_inheritable(listener, False)
        if os.fork() == 0:
            agent.close()
            os.setsid()
            if libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
                raise OSError(ctypes.get_errno(), "cannot become a subreaper")
            Supervisor(socket.socket(fileno=listener), os.path.basename(path)).serve()
            with suppress(FileNotFoundError):
                os.unlink(path)
            sys.exit()
        os.close(listener)


class Supervisor:
    """Runs one task at a time for one agent at a time. Orphans of the task become its children.

    It takes a new agent only once it has read all that the last one sent. So what it then says of
    its task is the truth, whenever that one died.
    """

    def __init__(self, listener: socket.socket, name: str) -> None:
        self._listener, self._name = listener, name
        self._agent: Channel | None = None
        self._task: Supervised | None = None
        self._unrecorded: TaskAttempt | None = None
        """An end that the disk had no room for, and that no agent has been told of."""
        self._has_output = self._is_watched = False
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for each in _HEARD:
            signal.signal(signal.Signals[f"SIG{each}"], lambda *_: None)

    def serve(self) -> None:
        """Return once there is neither an agent nor anything to tell one."""
        self._greet()
        while self._agent or self._task or self._unrecorded:
            self._step()

    def _step(self) -> None:
        task, door = self._task, self._agent.socket if self._agent else self._listener
        watched = select.poll()
        for each in (self._signals, door, *(task.pipes if task else ())):
            watched.register(each, select.POLLIN)
        wait = max(0, task.due - time.monotonic()) * 1000 if task else None
        ready = dict(watched.poll(wait))
        if self._signals in ready:
            os.read(self._signals, 4096)
        if task:
            self._tend(task, [each for each in task.pipes if each in ready])
        if door.fileno() in ready:
            self._listen(self._agent) if self._agent else self._greet()
        if self._agent and self._has_output and self._is_watched:
            self._has_output = self._is_watched = False
            self._agent.send("output")

    def _tend(self, task: Supervised, pipes: list[int]) -> None:
        for each in pipes:
            self._has_output |= task.pump(each)
        if not task.is_over():
            task.keep_time()
        if task.is_over():
            is_recorded, self._task = task.finish(), None
            self._has_output = self._is_watched = False
            if self._agent:
                self._agent.send("attempt", task.attempt._asdict())
            elif not is_recorded:
                self._unrecorded = task.attempt

    def _greet(self) -> None:
        self._agent = Channel(self._listener.accept()[0])
        attempt = self._task.attempt if self._task else self._unrecorded
        self._agent.send("hello", attempt and attempt._asdict())
        self._unrecorded = None

    def _listen(self, agent: Channel) -> None:
        if (messages := agent.receive()) is None:
            agent.socket.close()
            self._agent = None
        for message in messages or ():
            self._obey(agent, message)

    def _obey(self, agent: Channel, message: list[Any]) -> None:
        match message, self._task:
            case ["start", fields], None:
                self._task = task = Supervised(StartOrder(*fields), self._name)
                task.start()
                if not task.attempt.pid:
                    self._tend(task, [])
                elif task.order.tells_start:
                    agent.send("attempt", task.attempt._asdict())
            case ["stop", terms], Supervised() as task:
                own = {"number": task.order.kill_signal, "timeout": task.order.kill_timeout}
                task.stop(**own | terms)
            case ["hurry", seconds], Supervised() as task:
                task.hurry(seconds)
            case ["memory", limit], Supervised() as task:
                task.order = task.order._replace(memory=limit)
            case ["watch"], Supervised():
                self._is_watched = True
