"""`steppe token`."""

from __future__ import annotations

from datetime import timedelta

import click

from ..structs import AccessToken, ActorRole
from ..structs.codec.nomad_json import write
from ..structs.validation.tokens import validate_token
from .common import options, store, terminal, words


@click.group("token")
def command() -> None:
    """A token tells a server who is calling: a user, an agent or an operator."""


@command.command()
@click.option("--user", metavar="NAME", default="", help="Whose it is: their Unix account.")
@click.option(
    "--namespace",
    "namespaces",
    metavar="NAME",
    multiple=True,
    help="Where that user may work; may be repeated.",
)
@click.option("--agent", is_flag=True, help="For one machine's agent.")
@click.option("--operator", is_flag=True, help="For everything. Its user is you, or --user.")
@click.option(
    "--ttl", metavar="DURATION", callback=options.duration, help="It expires after, say, 720h."
)
def create(
    user: str, namespaces: tuple[str, ...], agent: bool, operator: bool, ttl: timedelta | None
) -> None:
    """Make a token, and print its secret. That is not stored, and cannot be shown again.

    From then on, every server of this store asks for a token.
    """
    if agent == operator and (agent or not user):
        raise click.UsageError("Give one of --user with --namespace, --agent and --operator.")
    role = ActorRole.AGENT if agent else ActorRole.OPERATOR if operator else ActorRole.USER
    validate_token(role, user, namespaces, ttl)  # before a store is created for it
    with store.crashes_as_warnings(), store.open_cluster(create=True) as cluster:
        made = cluster.create_token(role, user=user, namespaces=namespaces, ttl=ttl)
        terminal.say(made.secret)


@command.command("list")
@options.as_json
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    with store.opened(warn=False) as cluster:
        tokens = cluster.tokens()
        names = {n.id: n.name for n in cluster.nodes()} if any(t.node_id for t in tokens) else {}
    if as_json:
        terminal.show_json(write(tokens))
        return
    columns: terminal.Columns[AccessToken] = {
        "ID": lambda each: each.id,
        "Role": lambda each: each.role,
        "User": lambda each: each.user,
        "Namespaces": lambda each: ", ".join(each.namespaces),
        "Node": lambda each: names.get(each.node_id, each.node_id),
        "Created": lambda each: words.relative(each.create_time),
        "By": lambda each: each.created_by,
        "Expires": lambda each: words.relative(each.expire_time),
    }
    terminal.table(tokens, columns)
    if not tokens:
        terminal.say("There are no tokens.")


@command.command()
@click.argument("token_id", metavar="ID")
def revoke(token_id: str) -> None:
    """End a token at once. The jobs that were submitted with it go on."""
    with store.open_cluster(create=False) as cluster:
        terminal.say(f"Token {cluster.revoke_token(token_id).id} revoked")


@command.command("self")
@options.as_json
def show_self(as_json: bool) -> None:
    """Say who you are to the cluster."""
    with store.opened(warn=False) as cluster:
        actor = cluster.whoami()
    if as_json:
        terminal.show_json(write(actor))
    elif actor.is_anonymous:
        terminal.say("This server asks for no token, so anyone who reaches it may do everything.")
    else:
        own = {"Namespaces": ", ".join(actor.namespaces), "Node": actor.node_id}
        terminal.pairs({"Role": actor.role, "User": actor.user, **own, "Token": actor.token_id})
