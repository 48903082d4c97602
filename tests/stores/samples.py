"""The sample stores, as files and as PostgreSQL schemas."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

FOLDER = Path(__file__).parent
_ON_POSTGRES = {
    " BLOB": " BYTEA",
    " TEXT ": ' TEXT COLLATE "C" ',
    " INTEGER ": " BIGINT ",
    "WITHOUT ROWID": "",
    "schema_version BIGINT": "schema_version BIGSERIAL",
    " = 1": " = true",
}


def recorded(version):
    return json.loads(gzip.decompress((FOLDER / f"format-{version}.json.gz").read_bytes()))


def unpacked(version, folder):
    file = folder / "released.db"
    file.write_bytes(gzip.decompress((FOLDER / f"format-{version}.db.gz").read_bytes()))
    return file


def connect(location):
    """The driver's own connection to a file, or to the schema that a URL names."""
    server, _, schema = str(location).partition("?schema=")
    if not schema:
        return closing(sqlite3.connect(location, isolation_level=None))
    return psycopg.connect(server, autocommit=True, options=f"-csearch_path={schema}")


def loaded(file, url):
    """Make the schema that the file's own Steppe would have made, with the file's rows."""
    with connect(file) as source, connect(url) as target:
        target.execute(f"CREATE SCHEMA {url.partition('?schema=')[2]}")
        listed = "SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY type DESC"
        for kind, name, sql in source.execute(listed).fetchall():
            if is_numbered := "PRIMARY KEY (seq)" in sql:
                sql = sql.replace("seq INTEGER", "seq BIGSERIAL")
            for old, new in _ON_POSTGRES.items():
                sql = sql.replace(old, new)
            target.execute(sql)
            if kind == "table":
                with target.cursor().copy(f"COPY {name} FROM STDIN") as copy:
                    for row in source.execute(f"SELECT * FROM {name}"):
                        copy.write_row(row)
            if is_numbered:
                sequence = f"pg_get_serial_sequence('{name}', 'seq')"
                target.execute(f"SELECT setval({sequence}, max(seq)) FROM {name}")
    return url


def sample(request, version):
    """A sample store of a format, in the kind of database that the run is for."""
    file = unpacked(version, request.getfixturevalue("tmp_path"))
    if request.config.getoption("--postgres"):
        return loaded(file, request.getfixturevalue("postgres").new_store())
    return file
