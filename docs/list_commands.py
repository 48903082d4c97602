"""Write the tables of command-line.md again, from the commands and their help."""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from steppe.cli import root

PAGE = Path(__file__).with_name("command-line.md")
_TABLE = re.compile(r"^<!-- commands: (.*) -->\n\n(?:\|.*\n)*", re.MULTILINE)
_COMMON = {"--all", "--detach", "--json", "--namespace"}
_MOST_OPTIONS = 5
"""A command with more has a table of them, written by hand."""


def commands(path: str = "", command: click.Command = root) -> Iterator[tuple[str, click.Command]]:
    """Yield each command that is not a group, with the words that run it."""
    if not isinstance(command, click.Group):
        yield path, command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        if inner := command.get_command(context, name):
            yield from commands(f"{path} {name}".lstrip(), inner)


def _row(path: str, command: click.Command) -> str:
    context = click.Context(command)
    options = [each for each in command.params if isinstance(each, click.Option)]
    own = [_usage(each, context) for each in options if _COMMON.isdisjoint(each.opts)]
    arguments = command.collect_usage_pieces(context)[1:]
    usage = " ".join([path, *arguments, *(own if len(own) <= _MOST_OPTIONS else ["[OPTIONS]"])])
    escaped = usage.replace("|", r"\|")
    return f"| `{escaped}` | {command.get_short_help_str(limit=200)} |\n"


def _usage(option: click.Option, context: click.Context) -> str:
    usage = "|".join(option.opts + option.secondary_opts)
    if not option.is_flag:
        usage += " " + (option.metavar or option.make_metavar(context).strip("[]"))
    return usage if option.required else f"[{usage}]"


def _table(marker: re.Match[str]) -> str:
    rows = [_row(*each) for each in commands() if each[0].split()[0] in marker[1].split()]
    return f"<!-- commands: {marker[1]} -->\n\n| Command | Does |\n|---|---|\n{''.join(rows)}"


def with_tables(page: str) -> str:
    """Put the table of some nouns' commands after each `<!-- commands: NOUN... -->`."""
    return _TABLE.sub(_table, page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
