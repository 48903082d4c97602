"""What starts and stops machines: the protocol, and the provider that runs commands."""

import errno
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import IO, Any, Protocol

from ..structs import ManagedNode, SteppeError
from ..structs.errors import brief
from ..structs.faults import Faults
from ..structs.syntax.duration import format_duration
from ..structs.validation.typecheck import require_type


class Provider(Protocol):
    """A server calls it from several threads at once, though never twice at once for one node."""

    def start(self, node: ManagedNode, entry: Mapping[str, Any]) -> None:
        """Begin to start a machine, or raise to refuse. It is called at most once for a `node.id`.

        The machine is to register with `entry`, which is an entry of a node file.
        """
        ...

    def stop(self, node: ManagedNode) -> None:
        """Return once the machine is gone, or raise to be called again.

        It is also called for a node whose start failed, so there may be no such machine.
        """
        ...


_LAST_WORDS = 500
"""How many bytes of a failed command's output are kept as its reason."""


class CommandProvider:
    """Starts and stops nodes by running two lists of arguments, which no shell reads.

    Each learns of its node from `STEPPE_*` variables, and `start` gets a node file on its standard
    input. One that outlasts `timeout` is killed with its children, and has failed. `launcher` is
    put before each, such as a program that sets its limits.
    """

    def __init__(
        self,
        start: Sequence[str],
        stop: Sequence[str],
        *,
        timeout: timedelta = timedelta(minutes=10),
        launcher: Sequence[str] = (),
    ) -> None:
        faults = Faults()
        for name, command in (("start", start), ("stop", stop)):
            require_type(command, Sequence[str], f"the {name} command")
            if not command or any("\0" in each for each in command):
                faults.add(name, "must be a program and its arguments")
            elif shutil.which(command[0]) is None:
                here = shutil.which(f"./{command[0]}")
                hint = f'; did you mean "{brief(here)}"?' if here else ""
                faults.add(name, f'there is no program "{brief(command[0])}" that can be run{hint}')
        require_type(timeout, timedelta, "the timeout")
        faults.refuse(timeout <= timedelta(0), "timeout", "must be more than 0")
        faults.raise_any("the provider")
        self._start, self._stop, self._timeout = [*start], [*stop], timeout
        self._launcher = [*launcher]

    def start(self, node: ManagedNode, entry: Mapping[str, Any]) -> None:
        """Run the command that starts a node."""
        self._run(self._start, node, json.dumps([entry]).encode() + b"\n")

    def stop(self, node: ManagedNode) -> None:
        """Run the command that stops a node."""
        self._run(self._stop, node, b"")

    def _run(self, command: Sequence[str], node: ManagedNode, given: bytes) -> None:
        # Not pipes: a child that the command leaves running would hold those open.
        with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as output:
            source.write(given)
            source.seek(0)
            try:
                process = subprocess.Popen(
                    [*self._launcher, *command],
                    stdin=source,
                    stdout=output,
                    stderr=output,
                    env=os.environ | _variables(node),
                    start_new_session=True,
                )
            except OSError as error:
                hint = "; a script must begin with a #! line" * (error.errno == errno.ENOEXEC)
                raise SteppeError(f"{command[0]} cannot be run: {error.strerror}{hint}") from error
            if fault := self._wait(process):
                raise SteppeError(": ".join(filter(None, [f"{command[0]} {fault}", _tail(output)])))

    def _wait(self, process: subprocess.Popen[bytes]) -> str:
        try:
            status = process.wait(self._timeout.total_seconds())
        except subprocess.TimeoutExpired:
            return f"was killed after {format_duration(self._timeout)}"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if status < 0:
            return f"was ended by signal {-status}"
        return f"exited with status {status}" if status else ""


def _variables(node: ManagedNode) -> dict[str, str]:
    return {
        "STEPPE_NODE_ID": node.id,
        "STEPPE_NODE_NAME": node.name,
        "STEPPE_ARRAY": node.array,
        "STEPPE_SHAPE": node.shape,
        "STEPPE_REGION": node.region,
        "STEPPE_PLACEMENT_GROUP": node.placement_group,
        "STEPPE_SPOT": str(node.spot).lower(),
    }


def _tail(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_WORDS))
    return " ".join(output.read(_LAST_WORDS).decode(errors="replace").split())
