"""The `steppe` command: global options, errors and exit statuses.

It imports a noun's module only when that noun is used, so that `--help` is quick.
"""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise

import click

from .commands.common import terminal

_NOUNS = {
    "run": "Run a command as a job, show its output, and exit with its code.",
    "job": "Run, plan, explain, dispatch, revert and stop jobs.",
    "node": "Register and drain nodes, and see what is booked on them.",
    "alloc": "See allocations, stop them and report on them.",
    "eval": "See, create and process evaluations.",
    "deployment": "Follow rollouts; promote, pause, resume and fail them.",
    "queue": "Share a node pool between teams, and see who waits and why.",
    "topology": "Describe blocks and racks, so that a job's work stays together.",
    "capacity": "Describe nodes that can be started, and see which to start and stop.",
    "volume": "Register CSI and host volumes, and see their claims.",
    "namespace": "Keep teams' jobs and volumes apart.",
    "token": "Make, list and revoke the tokens of users, agents and operators.",
    "operator": "Configure the scheduler, and audit, back up and clean the store.",
    "server": "Serve Nomad's HTTP API, and schedule as work falls due.",
    "agent": "Run this machine's tasks for a server.",
    "usage": "Say who has used how much of the GPUs, cpu and memory.",
    "events": "Show what has changed, or follow it.",
    "simulate": "Replay a workload on a simulated clock.",
    "report": "Write a page that shows the cluster.",
    "demo": "Watch a short tour, in a temporary store.",
}
_INTERRUPTED = 130
_ANYWHERE = ("--address", "--token-file")
"""Global options that may also follow the command, as they do for `agent`."""
_VERBS_OF_JOB = ("logs", "status", "stop", "wait")
_WHICH_TOKEN = "a command takes it from --token-file, else STEPPE_TOKEN_FILE, else STEPPE_TOKEN"
_FROM_SLURM = {
    "--count N": ("-n", "--ntasks", "-a", "--array"),
    "--count N --gang": ("-N", "--nodes"),
    "--cores N": ("-c", "--cpus-per-task"),
    "--gpus N": ("-G", "--gres", "--gpus-per-node", "--gpus-per-task"),
    "--memory MB": ("--mem",),
    "--queue NAME": ("-p", "--partition", "-A", "--account", "--qos"),
    "--time SPAN": ("-t",),
    "--name ID": ("-J", "--job-name"),
    "--env NAME": ("--export",),
    "--chdir DIR": ("-D",),
    "--after JOB": ("-d", "--dependency"),
}
"""Options of `steppe run`, each with those of Slurm's that it stands for."""
_OTHER_WORDS = {
    "stop": {"cancel", "kill"},
    "retry": {"requeue", "rerun", "resubmit"},
    "update": {"priority", "modify", "edit"},
}
"""Verbs, each with the words that people try for it."""


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NOUNS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _NOUNS:
            return None
        noun = import_module(f".commands.{cmd_name}", __package__)
        is_package = hasattr(noun, "__path__")
        return (import_module(".verbs", noun.__name__) if is_package else noun).command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_NOUNS.items()))


@click.group(
    cls=_Root,
    # Click suggests close names from these.
    commands={noun: click.Command(noun) for noun in _NOUNS},
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="New here? Try `steppe demo`.",
)
@click.option(
    "--db",
    envvar="STEPPE_DB",
    default="steppe.db",
    metavar="PATH|URL",
    help="The store: a SQLite file, or postgresql://... Else STEPPE_DB, else steppe.db.",
)
@click.option(
    "--address",
    envvar="STEPPE_ADDR",
    metavar="URL",
    help="Work on this server instead. Else STEPPE_ADDR.",
)
@click.option(
    "--token-file",
    envvar="STEPPE_TOKEN_FILE",
    metavar="FILE",
    help="Read the token for it from a file. Else STEPPE_TOKEN_FILE, else STEPPE_TOKEN is it.",
)
@click.version_option(package_name="steppe", message="steppe %(version)s")
def root(**_: str | None) -> None:
    """Steppe decides where work runs. It keeps a cluster in one file, and needs no server."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. With no arguments, it is the whole process."""
    if arguments is not None:
        return _run(list(arguments))
    # Imports make few cycles but many objects, and scanning those would take a quarter of the time.
    gc.set_threshold(100_000)
    try:
        return _run(sys.argv[1:])
    finally:
        gc.freeze()  # nor need they be scanned on the way out


def _run(words: list[str]) -> int:
    try:
        return root.main(words, prog_name="steppe", standalone_mode=False) or 0
    except (click.Abort, KeyboardInterrupt):
        terminal.note("Interrupted.")
        return _INTERRUPTED
    except click.exceptions.NoArgsIsHelpError as error:
        terminal.note(error.format_message())
    except click.UsageError as error:
        if isinstance(error, click.NoSuchOption) and error.option_name in _ANYWHERE:
            return _run(_put_first(error.option_name, words))
        terminal.error(error.format_message() + _advice(error, words))
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        terminal.error(message)
    # From `job plan`, 1 means that there are changes.
    return 255 if ("job", "plan") in pairwise(words) else 1


def _put_first(option: str, words: list[str]) -> list[str]:
    """Move an option and its value from after the command to before it."""
    command = next(at for at, word in enumerate(words) if word in _NOUNS)
    at = next(n for n, word in enumerate(words) if n > command and word.split("=")[0] == option)
    end = at + (1 if "=" in words[at] else 2)
    moved = words[at:end]
    return moved if end > len(words) else [*moved, *words[:at], *words[end:]]


def _advice(error: click.UsageError, words: Sequence[str]) -> str:
    if isinstance(error, click.NoSuchOption):
        if error.option_name == "--db":
            return "\nPut it before the command: steppe --db PATH ..."
        if error.ctx and error.ctx.command_path == "steppe run":
            for own, slurms in _FROM_SLURM.items():
                if error.option_name in slurms:
                    return f"\nFor Slurm's {error.option_name}, write {own}."
        typed = (word for word in words if word.startswith(error.option_name))
        flags = [f for p in error.ctx.command.params for f in p.opts] if error.ctx else []
        if word := next((w for w in typed if f"-{w.partition('=')[0]}" in flags), None):
            return f"\nOptions take two dashes: -{word}"
    if not error.ctx:
        return ""
    verbs = error.ctx.command.commands if isinstance(error.ctx.command, click.Group) else {}
    if "list" in words and "status" in verbs and "list" not in verbs:
        return f"\n`{error.ctx.command_path} status` gives the list."
    for meant, others in _OTHER_WORDS.items():
        if meant in verbs and others & {*words} - {*verbs}:
            return f"\n`{error.ctx.command_path} {meant}` does that."
    if "job" in verbs and (verb := next((w for w in words if w in _VERBS_OF_JOB), None)):
        return f"\nA noun comes first, as in `steppe job {verb}`."
    return f"\nTry `{error.ctx.command_path} --help`."


def _message(error: Exception) -> str | None:
    """Word an error for the user. A fault in Steppe itself gives None, and so a traceback."""
    from .structs.errors import SteppeError, TokenRefused

    if isinstance(error, TokenRefused):
        return f"{error}; {_WHICH_TOKEN}"
    if isinstance(error, SteppeError):
        return str(error)
    if isinstance(error, UnicodeEncodeError):
        return f'"{error.object}" is not UTF-8 text'
    if isinstance(error, OSError) and error.errno:
        return ": ".join(str(each) for each in (error.filename, os.strerror(error.errno)) if each)
    return None
