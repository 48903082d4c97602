"""Staying with a job until it ends: why it waits, its output, what befalls it, and its code."""

import signal
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from time import monotonic

from ...client import Client
from ...control.values import JobProgress
from ...structs import Allocation, Evaluation, Job, NotFound, Outcome, StoreError
from ..alloc.fate import blame, fate
from ..common import terminal, words
from ..logs.progress import follow_job
from ..logs.streams import OutputStreams, TaskOutput

_INTERRUPTED = 130
_ECHO_SECONDS = 0.5
"""A signal so soon after another is the same one: `timeout` sends it twice."""


def attend(client: Client, job: Job, submit: Callable[[], Job]) -> int:
    """Submit a job and follow it to its end. Return the exit status. An interrupt stops the job."""
    attendant = None
    with _signals_as_interrupts():
        try:
            attendant = _Attendant(client, submit())
            return attendant.follow()
        except KeyboardInterrupt:
            if _stop(client, job) and attendant:
                attendant.follow()
            return _INTERRUPTED


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Take SIGTERM for Ctrl-C. A SIGINT that is ignored, as in the background, stays so."""
    latest = -inf

    def interrupt(*_: object) -> None:
        nonlocal latest
        if monotonic() - latest > _ECHO_SECONDS:
            latest = monotonic()
            raise KeyboardInterrupt

    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    restoring.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _stop(client: Client, job: Job) -> bool:
    """Stop the job if it was stored, and is not another's of the same name."""
    stop = words.job_command("stop", *job.key)
    try:
        stored = client.find_job(job.id, namespace=job.namespace)
        if stored is None or stored.meta != job.meta:
            return False
        client.stop_job(job.id, namespace=job.namespace)
    except KeyboardInterrupt:
        terminal.warn(f"the job may go on; {stop} stops it")
        raise
    except StoreError as error:
        terminal.error(f"{error}\nThe job goes on; {stop} stops it.")
        return False
    terminal.note(f"Stopping job {words.scoped(*job.key)}. Ctrl-C again does not wait for that.")
    return True


class _Attendant:
    """Follows one version of a job. After an interrupt it goes on where it was."""

    def __init__(self, client: Client, job: Job) -> None:
        self._client, self._job = client, job
        self._since = job.job_modify_index - 1
        """At first from before the submission, which may itself have ended the job."""
        self._streams = OutputStreams(client, if_unread=self._say_it_goes_on)
        self._is_several = job.groups[0].count > 1
        self._latest: dict[int, Allocation] = {}
        """By index."""
        self._seen: set[str] = set()
        self._unended: set[str] = set()
        self._reasons: set[Hashable] = set()

    def follow(self) -> int:
        """Return the exit status, once the job has ended and all its output is shown."""
        for progress in follow_job(self._client, self._job, self._since):
            for alloc in progress.allocations:
                if alloc.create_index > self._job.job_modify_index:
                    self._note(alloc)
            self._say_why_it_waits(progress.evaluations)
            self._since = progress.index
            if progress.job.status == "dead" and not self._unended:
                self._streams.finish()
                return self._conclude(progress)
        raise AssertionError("a job's progress has no end")

    def _note(self, alloc: Allocation) -> None:
        earlier = self._latest.get(alloc.index)
        if alloc.id not in self._seen:
            if earlier:
                again = f"{self._name(alloc)} runs again, on {alloc.node_name}"
                terminal.note(f"{again}. Before, it {fate(earlier)}.")
                self._reasons.clear()
            label = str(alloc.index) if self._is_several else ""
            for stderr in (False, True):
                self._streams.add(TaskOutput(alloc, "main", stderr, label), to_stderr=stderr)
            self._seen.add(alloc.id)
        state = alloc.task_states.get("main")
        if state and state.message.startswith("waiting") and state.message not in self._reasons:
            self._reasons.add(state.message)
            terminal.note(f"{self._name(alloc)} is {state.message}, on {alloc.node_name}.")
        if earlier is None or earlier.create_index <= alloc.create_index:
            self._latest[alloc.index] = alloc
        (self._unended.discard if alloc.ended else self._unended.add)(alloc.id)

    def _say_it_goes_on(self) -> None:
        job = words.scoped(*self._job.key)
        terminal.note(f"The output's reader has left. Job {job} goes on; Ctrl-C stops it.")

    def _name(self, alloc: Allocation) -> str:
        return f"Copy {alloc.index}" if self._is_several else "The command"

    def _say_why_it_waits(self, evaluations: Sequence[Evaluation]) -> None:
        """Give each reason once, until something runs again."""
        for each in (each for each in evaluations if each.status == "blocked"):
            rules = (
                (*own.constraint_filtered, *own.dimension_exhausted) for own in each.failed.values()
            )
            reason = each.waiting.reason if each.waiting else tuple(rules)
            if reason == "throttled":
                continue  # as the user asked
            if each.is_parked and each.waiting and reason not in self._reasons:
                self._reasons.add(reason)
                terminal.note(f"Job {words.scoped(*self._job.key)}: {each.waiting.detail}.")
            if reason not in self._reasons:
                with suppress(StoreError, NotFound):
                    self._reasons.add(reason)
                    told = self._client.explain(self._job.id, namespace=self._job.namespace)
                    if told.waiting or any(group.unplaced for group in told.groups):
                        terminal.note(f"Job {words.scoped(*self._job.key)} waits:\n{told}")

    def _conclude(self, progress: JobProgress) -> int:
        """Say what went wrong, unless the code says it all. The first failure gives the code."""
        if (job := progress.job).outcome is Outcome.SUCCEEDED:
            return 0
        harmed = [each for each in self._latest.values() if each.outcome is not Outcome.SUCCEEDED]
        if not (first := min(harmed, key=blame, default=None)):
            gate = self._client.gate(job.id, namespace=job.namespace)
            why = "" if gate.is_open else f", as {gate}"
            terminal.note(f"Job {words.scoped(*job.key)} was {job.outcome or 'replaced'}{why}.")
            return 1
        state = first.task_states.get("main")
        code = state.exit_code if state and state.exit_code and 0 < state.exit_code < 256 else 1
        has_more = bool(state and state.message not in ("", f"exited with {code}"))
        if self._is_several or first.interrupted or has_more or code == 1 or code >= 126:
            others = f" {len(harmed) - 1:,} more did not succeed." if harmed[1:] else ""
            terminal.note(f"{self._name(first)} {fate(first)}.{others}")
        return code
