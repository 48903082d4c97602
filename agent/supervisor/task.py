"""One attempt of a task, from its record to the end of its last descendant."""

import math
import os
import signal
import time
from contextlib import ExitStack, suppress

from . import launch, processes
from .disk import MB
from .launch import CannotStart, StartOrder
from .output import LOGS, LogWriter
from .record import TaskAttempt, note, open_record
from .task_disks import TaskDisks

_LOOK = 1.0
"""Seconds between looks at its memory."""
_STRIKES = 3
"""How many looks in a row must find it above its memory."""
_KILL_AGAIN = 0.05
_PIPE_BYTES, _LARGEST_PIPE = 65536, MB


class Supervised:
    """A task whose processes are all of this process's descendants."""

    def __init__(self, order: StartOrder, supervisor: str) -> None:
        self.order = order
        self.attempt = TaskAttempt(
            order.alloc_id, order.task, order.number, supervisor, time.time()
        )
        self.pipes: dict[int, LogWriter] = {}
        """Those that may still bring output."""
        self._logs: list[LogWriter] = []
        self._record: int | None = None
        self._status: int | None = None
        self._is_over = False
        self._look_at, self._kill_at = time.monotonic() + _LOOK, math.inf
        self._offspring, self._strikes = processes.Offspring(), 0
        self._disks: TaskDisks | None = None

    @property
    def due(self) -> float:
        """The `monotonic` time at which it needs `keep_time`."""
        return min(self._look_at, self._disks.due if self._disks else math.inf, self._kill_at)

    def start(self) -> None:
        """Record it, and start it. If that cannot be done it is over, and says why."""
        try:
            with suppress(FileExistsError):
                os.mkdir(self.order.folder, 0o711)
            self._record = open_record(self.order.folder)
            note(self._record, self.attempt)
            pid = self._launch()
        except (CannotStart, OSError, ValueError) as error:
            code = error.code if isinstance(error, CannotStart) else 126
            words = str(error) if isinstance(error, CannotStart) else f"cannot start: {error}"
            self._amend(code=code, message=words, failed=True, final=True)
            self._is_over = True
        else:
            self._amend(pid=pid, boot=processes.this_boot(), tick=processes.this_tick())
            self._note()

    def _launch(self) -> int:
        order = self.order
        self._account = account = launch.account_for(order.user)
        env = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        env |= order.env | {launch.MARK: self.attempt.supervisor}
        launch.make_folders(order, account)
        with launch.acting_as(account), ExitStack() as ends:
            ends.callback(os.chdir, "/")
            launch.furnish(order)
            self._disks = TaskDisks(order, account, os.getcwd(), self._offspring)
            stdout, stderr = (self._open_stream(each, ends) for each in ("stdout", "stderr"))
            return launch.spawn(order, env, stdout, stderr)

    def _open_stream(self, name: str, ends: ExitStack) -> int:
        """Return where the task is to write. Made by its account, /dev/stdout can reopen that."""
        order, owner = self.order, (self._account.pw_uid, self._account.pw_gid)
        if order.log_files:
            pipe, end = os.pipe()
            stem = f"{order.folder}/{LOGS}/{order.home}.{name}"
            self.pipes[pipe] = LogWriter(stem, order.log_files, order.log_size * MB, owner)
            self._logs.append(self.pipes[pipe])
        else:
            end = os.open(os.devnull, os.O_WRONLY)
        ends.callback(os.close, end)
        return end

    def pump(self, pipe: int) -> bool:
        """Move what a pipe has to its log, or close it at its end. Say whether there was any."""
        if data := os.read(pipe, _PIPE_BYTES):
            self.pipes[pipe].write(data)
        else:
            os.close(pipe)
            del self.pipes[pipe]
        return bool(data)

    def stop(self, number: int, timeout: float, message: str, failed: bool) -> None:
        """Signal all its processes, and kill those that are left after the timeout."""
        if self._kill_at == math.inf and not self.is_over() and self._status is None:
            self._amend(stopped=True, message=message, failed=failed)
            self._kill_at = time.monotonic() + timeout
            self._signal(number)

    def hurry(self, seconds: float) -> None:
        """Shorten the time that `stop` has given it."""
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def is_over(self) -> bool:
        """Collect the processes that have ended, and say whether that was all."""
        try:
            while not self._is_over and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.attempt.pid and self._status is None:
                    self._status = ended[1]
        except ChildProcessError:
            self._is_over = True
        if self._status is not None and self._kill_at == math.inf:
            self._kill_at = 0
        return self._is_over

    def keep_time(self) -> None:
        if (now := time.monotonic()) >= self._kill_at:
            self._kill_at = now + _KILL_AGAIN
            # What sudo has given to another account cannot be killed, and is not waited for.
            if not self._signal(signal.SIGKILL) and self._status is not None:
                self._is_over = True
        if now >= self._look_at:
            self._watch_memory()
            self._look_at = time.monotonic() + _LOOK
        if self._disks and now >= self._disks.due and (charge := self._disks.look()):
            self._kill(f"killed as {charge}")
            self._amend(final=True)

    def _signal(self, number: int) -> int:
        own = processes.descendants([os.getpid()], processes.all_processes())
        return processes.send(number, own)

    def _watch_memory(self) -> None:
        limit = self.order.memory
        used = limit and processes.memory_above(limit * MB, self._offspring.list())
        self._strikes = self._strikes + 1 if used else 0
        if self._strikes >= _STRIKES:
            self._kill(f"killed: it used {used // MB:,} MB of memory, and may use {limit:,} MB")

    def _kill(self, message: str) -> None:
        self._amend(message=message, failed=True)
        self._kill_at = 0

    def finish(self) -> bool:
        """Keep the last of its output, and record its end. Say whether the record took that."""
        for pipe in [*self.pipes]:
            os.set_blocking(pipe, False)  # a stranger may have been given its other end
            with suppress(BlockingIOError):
                all(self.pump(pipe) for _ in range(_LARGEST_PIPE // _PIPE_BYTES))
        for pipe in self.pipes:
            os.close(pipe)
        for log in self._logs:
            log.close()
        if self._status is not None and self._disks:
            self._judge(os.waitstatus_to_exitcode(self._status), self._disks)
        self._amend(finished=time.time())
        is_noted = self._note()
        if self._record is not None:
            os.close(self._record)
        return is_noted

    def _judge(self, code: int, disks: TaskDisks) -> None:
        how = f"exited with {code}"
        if code < 0:
            how = f"ended by signal {-code} ({signal.strsignal(-code)})"
        if code and not self.attempt.message and (charge := disks.last_look()):
            self._amend(message=f"{how} as {charge}", failed=True, final=True)
        words = [self.attempt.message or how, *{each.trouble for each in self._logs} - {""}]
        if code and not self.attempt.message:
            words += [f"the disk at {each} is full" for each in disks.full_ones()]
        self._amend(code=code if code >= 0 else 128 - code, message="; ".join(words))
        if self.attempt.final:
            self._amend(filled_disk=disks.must_be_cleared())

    def _amend(self, **changes: object) -> None:
        self.attempt = self.attempt._replace(**changes)

    def _note(self) -> bool:
        if self._record is not None:
            with suppress(OSError):
                note(self._record, self.attempt)
                return True
        return False
