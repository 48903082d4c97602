"""Reaching PostgreSQL in the ways that libpq knows. These run only with `--postgres`."""

import socket
from contextlib import contextmanager, nullcontext
from itertools import cycle
from types import SimpleNamespace
from urllib.parse import quote

import psycopg
import pytest
from rigs.private_postgres import PASSWORD

from steppe.control import Cluster
from steppe.state.db.pooler import shares_sessions
from steppe.structs import StoreError
from support.cluster import job


@pytest.mark.parametrize(
    "form",
    [
        "postgres://{login}@127.0.0.1:{port}/postgres?",
        "postgresql://{login}@127.0.0.1:{away},127.0.0.1:{port}/postgres?",
        "postgresql://{login}@/postgres?host=127.0.0.1,127.0.0.1&port={away},{port}&",
        "postgresql://{login}@{folder}:{port}/postgres?",
        "postgresql://{login}@:{port}/postgres?host={folder}&",
        "postgresql://{login}@127.0.0.1:{port}/post%67res?options=-c%20jit%3Doff&",
        "postgresql://?",
    ],
)
def test_each_form_leads_to_the_same_store(postgres, form, monkeypatch):
    usual = postgres.new_store()
    defaults = {"HOST": "127.0.0.1", "PORT": postgres.port, "USER": "steppe"}
    for name, value in (defaults | {"PASSWORD": PASSWORD, "DATABASE": "postgres"}).items():
        monkeypatch.setenv(f"PG{name}", str(value))
    with socket.socket() as away:
        away.bind(("127.0.0.1", 0))
        url = form.format(
            login=f"steppe:{PASSWORD}",
            port=postgres.port,
            away=away.getsockname()[1],
            folder=quote(str(postgres.folder), safe=""),
        )
        with Cluster.open(url + usual.partition("?")[2]) as cluster:
            cluster.submit(job("web"))
    with Cluster.open(usual, create=False) as cluster:
        assert cluster.job("web").id == "web"


def test_a_pooler_that_lends_out_its_session_is_refused_before_any_setting(postgres, monkeypatch):
    class Client:
        """All of them reach one session."""

        info = SimpleNamespace(backend_pid=-1)

        def __getattr__(self, name):
            return getattr(session, name)

        def __enter__(self):
            return self

        def close(self, *_):
            pass

        __exit__ = close

    with psycopg.connect(postgres.url(), autocommit=True) as session:
        monkeypatch.setattr(psycopg, "connect", lambda **_: Client())
        with pytest.raises(StoreError, match="pooler in transaction mode"):
            Cluster.open(postgres.new_store())
        assert session.execute("SHOW enable_seqscan").fetchall() == [("on",)]


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        pytest.param([1], [2], False, id="session mode"),
        pytest.param([1, 2], [1], True, id="the last that was free"),
        pytest.param([1, 1, 2], [2, 1], True, id="two in turn"),
    ],
)
def test_a_pooler_s_mode_shows_in_the_sessions_that_it_hands_out(postgres, one, other, shared):
    @contextmanager
    def client(sessions):
        following = cycle(sessions)
        answer = SimpleNamespace(fetchall=lambda: [(next(following),)])
        info = SimpleNamespace(backend_pid=-1)
        yield SimpleNamespace(info=info, transaction=nullcontext, execute=lambda *_, **__: answer)

    with client(one) as first:
        assert shares_sessions(first, lambda: client(other)) == shared
