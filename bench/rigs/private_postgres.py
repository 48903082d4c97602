"""A PostgreSQL server on loopback, for one run of the tests or of a benchmark."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from uuid import uuid4

from steppe.state.db.location import open_database

from .processes import free_port

PASSWORD = "s3cret-word"


def programs() -> Path:
    """Debian keeps them off the path."""
    if found := shutil.which("initdb"):
        return Path(found).parent
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    assert folders, "PostgreSQL's server programs are needed, and no initdb was found"
    return folders[-1]


class PrivatePostgres:
    def __init__(self, *, durable: bool = False) -> None:
        """No test cuts the power, and without `durable` a killed server still loses nothing."""
        self._fsync = "on" if durable else "off"
        self.folder, self._schemas = Path(tempfile.mkdtemp(prefix="steppe-pg-")), count()
        # It refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        self.port = free_port()
        (self.folder / "password").write_text(PASSWORD)
        login = ("--username=steppe", "--pwfile=password", "--auth=password")
        # A locale whose order is not that of bytes, as on most real servers.
        locale = ("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en")
        self._run("initdb", "--no-sync", *login, *locale)
        self.start()

    def _run(self, program: str, *arguments: str) -> None:
        command = [programs() / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self._user, capture_output=True)
        assert done.returncode == 0, done.stderr

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self) -> None:
        """As a crash would: nothing is flushed, and the next start replays the log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, password: str = PASSWORD) -> str:
        return f"postgresql://steppe:{password}@127.0.0.1:{self.port}/postgres"

    def new_store(self) -> str:
        return f"{self.url()}?schema=store{next(self._schemas)}"


@contextmanager
def new_store(url: str) -> Iterator[str]:
    """Make a store in a schema of its own, which is dropped afterwards."""
    schema = f"bench_{uuid4().hex}"
    store = f"{url}{'&' if '?' in url else '?'}schema={schema}"
    with closing(open_database(store, create=True)) as database:
        try:
            yield store
        finally:
            with database.transaction(write=True) as (link, _):
                link.sql(f"DROP SCHEMA {schema} CASCADE")
                link.commit()
