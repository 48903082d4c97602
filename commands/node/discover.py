"""`steppe node discover`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from ...structs import nodes_from_entries
from ...structs.node import CardPolicy
from ..common import store, terminal


def _ids(_: click.Context, __: click.Parameter, given: Sequence[str]) -> list[str]:
    return [each for listed in given for each in listed.split(",")]


_id_list = partial(click.option, metavar="PCI_ID,...", multiple=True, callback=_ids)


@click.command("discover")
@click.option("--root", metavar="DIR", help="Read proc, sys and dev under this folder, not /.")
@click.option("--name", metavar="NAME", help="The node's name, if not the host's.")
@click.option("--datacenter", metavar="NAME", help="Its datacenter, if not dc1.")
@click.option("--pool", metavar="NAME", help='Its pool, if not "default".')
@click.option("--shares", type=int, metavar="N", help="The most holders that a card may have.")
@click.option(
    "--policy",
    type=click.Choice([each.value for each in CardPolicy]),
    help="Which of the node's cards an ask gets; packed if not given.",
)
@_id_list("--allow", help="Offer only these Intel models, such as 0x56c0.")
@_id_list("--deny", help="Offer all Intel models but these.")
@click.option(
    "--card-memory", type=int, metavar="MIB", help="For a model that does not tell its own."
)
@click.option(
    "--max-temperature", type=int, metavar="C", help="An Intel card above this is unhealthy."
)
@click.option("--monitoring", is_flag=True, help="Also offer intel/monitoring.")
@click.option(
    "--nvidia-smi",
    metavar="PROGRAM",
    help="What lists NVIDIA cards. With --root, nothing is run unless this is given.",
)
@click.option(
    "--timeout", type=float, default=10, metavar="SECONDS", help="For each run of nvidia-smi; 10."
)
@click.option("--cdi", is_flag=True, help="Print the CDI document for its Intel cards instead.")
@click.option("--json", is_flag=True, expose_value=False, help="The output is JSON in any case.")
def command(datacenter: str | None, pool: str | None, cdi: bool, **settings: Any) -> None:
    """Print a node file for this machine: its CPU, memory, disk and GPUs.

    It needs no store, and prints nothing if the cards cannot be listed. Register it again whenever
    the cards or their health may have changed:

    \b
      steppe node discover | steppe node register -
    """
    from ...devices import cdi_document, discover

    place = {"datacenter": datacenter, "pool": pool}
    if cdi:
        for name, value in (place | settings).items():
            if value and name not in ("root", "allow", "deny", "timeout"):
                terminal.warn(f"--{name.replace('_', '-')} has no effect with --cdi")
        settings["nvidia_smi"] = ""
    with store.crashes_as_warnings():
        found = discover(**settings)
    entry = {"name": found["name"]} | {k: v for k, v in place.items() if v is not None} | found
    (node,) = nodes_from_entries([entry])  # so that nothing is printed that would be refused
    terminal.show_json(cdi_document(node) if cdi else [entry])
