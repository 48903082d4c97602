"""What a store's location means, and that no mistake in it shows a password."""

import socket

import pytest

from steppe.cli import main
from steppe.state.db.postgres_url import read_url

pytestmark = pytest.mark.sqlite


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("postgresql://", ""),
        ("postgres://db", "host=db"),
        ("postgresql+psycopg://me@db:5433/lab", "user=me host=db port=5433 dbname=lab"),
        ("postgresql://a:1,b:2/lab", "host=a,b port=1,2 dbname=lab"),
        ("postgresql://me:pw@a,b:2", "user=me password=pw host=a,b port=,2"),
        ("postgresql://me@a:1,b:2?ssl=true", "user=me host=a,b port=1,2 sslmode=require"),
        ("postgresql://[fd00::1]/lab", "host=fd00::1 dbname=lab"),
        ("postgresql://me@[fd00::1]:1,[::1]:2", "user=me host=fd00::1,::1 port=1,2"),
        ("postgresql://%2Frun%2Fpg/lab", "host=/run/pg dbname=lab"),
        ("postgresql://me:pw@%2Frun%2Fpg:1", "user=me password=pw host=/run/pg port=1"),
        ("postgresql://%40abstract/lab", "host=@abstract dbname=lab"),
        ("postgresql:///lab?host=/run/pg&port=1", "dbname=lab host=/run/pg port=1"),
        ("postgresql://me@/lab", "user=me dbname=lab"),
        ("postgresql://:1/lab", "port=1 dbname=lab"),
        ("postgresql://?service=lab", "service=lab"),
        ("postgresql://db/l%C3%A4b%3A1%40x", "host=db dbname=läb:1@x"),
        ("postgresql://db?options=-cjit%3Doff", "host=db options=-cjit=off"),
        ("postgresql://db?options=-cjit=off&schema=x", "host=db options=-cjit=off"),
        ("postgresql://db:1/lab?user=me@corp", "host=db port=1 dbname=lab user=me@corp"),
        ("postgresql://me@db:1?password=a+b@c", "user=me host=db port=1 password=a+b@c"),
        ("postgresql://me%40corp:p%40w%3A@db", "user=me@corp password=p@w: host=db"),
        ("postgresql://me@corp:pw@db", "user=me@corp password=pw host=db"),
        ("postgresql://me@corp@db:1", "user=me@corp host=db port=1"),
        ("postgresql://me:a/b?c#d:e%@db", "user=me password=a/b?c#d:e% host=db"),
    ],
)
def test_a_url_gives_libpq_s_options_and_a_name_that_leads_to_the_same_place(url, options):
    address = read_url(url)
    assert address.options == dict(each.split("=", 1) for each in options.split())
    named = read_url(address.name)
    place = ("user", "host", "port", "dbname", "service")
    assert named.options == {key: address.options[key] for key in place if key in address.options}
    assert named.schema == address.schema


@pytest.fixture
def closed(tmp_path, monkeypatch):
    """An address of the test's own that takes no connection. So does the default one."""
    monkeypatch.chdir(tmp_path)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PGHOSTADDR", "127.0.0.1")
        monkeypatch.setenv("PGPORT", str(own.getsockname()[1]))
        yield f"127.0.0.1:{own.getsockname()[1]}"


MISTYPED = [
    "postgresql://u:hunter2x@{at}/db",
    "postgresql://u:hunter@2x@{at}/db",
    "postgresql://u:hunter 2x@{at}/db",
    "postgresql://u:hunter%002x@{at}/db",
    "postgresql://u:hunter/2x@{at},{at}/db",
    "postgresql://u:hunter2x@[::1/db",
    "postgresql://u:hunter2x@{at}/db?sslmode",
    "postgresql://u:hunter2x@{at}/db?colour=red",
    "postgresql://u:hunter2x@{at}/%zz",
    "postgresql://u:a@hunter?2x@{at}/db",
    "postgresql://u:a@hunter/2x@{at}/db",
    "postgresql://u:a@hunter?2x=b@{at}/db",
    "postgresql://me@corp:hunter2x@{at}/db",
    "postgresql://me@corp:hunter/2x@{at}/db",
    "postgresql:///u:hunter2x@{at}/db",
    "postgresql:/u:hunter2x@{at}/db",
    "POSTGRES+psycopg://u:hunter2x@{at}/db",
    "jdbc:postgresql://u:hunter2x@{at}/db",
    "mysql://u:hunter2x@{at}/db",
    "postgresql://u@{at}/db?password=hunter2x",
    "postgresql://u@{at}/db?sslpassword=hunter2x",
    "postgresql://{at}/db?user=me@corp&password=hunter2x",
    "postgresql://{at}/db?password=a@hunter2x",
    "postgresql://{at}?password=hunter@2x",
    "postgresql://{at}/db?password=a&hunter=2x",
    "postgresql://{at}/db&password=hunter2x",
    "postgresql://{at}/db?sslmode=require?password=hunter2x",
    "host=127.0.0.1 password=hunter2x",
    "host=127.0.0.1 password = 'hunter 2x'",
]
ONLY_AS_THE_STORE = ["postgresql://u:hunter2x/db", "u:hunter2x@{at}", "postgres//u:hunter2x@{at}/d"]


def assert_hidden(words, capsys):
    assert main(words) == 1
    shown = capsys.readouterr().err
    assert ("Error: " in shown, "hunter" in shown, "2x" in shown) == (True, False, False), words


@pytest.mark.parametrize("form", MISTYPED + ONLY_AS_THE_STORE)
def test_a_store_that_cannot_be_reached_does_not_show_its_password(form, closed, capsys):
    assert_hidden(["--db", form.format(at=closed), "namespace", "apply", "lab"], capsys)


@pytest.mark.parametrize("form", MISTYPED)
def test_nor_does_a_url_in_the_wrong_place(form, closed, capsys):
    url = form.format(at=closed)
    assert_hidden([url, "job", "status"], capsys)
    assert_hidden([f"-db={url}", "job", "status"], capsys)
    assert_hidden(["node", "register", url], capsys)
    assert_hidden(["operator", "snapshot", "restore", url], capsys)


@pytest.mark.parametrize("text", ["host=db dbname=cluster", "sqlite://steppe.db"])
def test_what_is_neither_a_path_nor_a_url_makes_no_store(text, closed, capsys, tmp_path):
    assert main(["--db", text, "namespace", "apply", "lab"]) == 1
    assert ("cannot be read" in capsys.readouterr().err, list(tmp_path.iterdir())) == (True, [])
