"""Write the sample store of a new format, and its record: `cd tests && python -m stores.write`.

Those of a format that has been released are never written again.
"""

import gzip
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from steppe.control import ManualClock
from steppe.state.db import schema
from stores.record import record
from support.everything import build


def main():
    store = Path(__file__).with_name(f"format-{schema.VERSION}.db.gz")
    if store.exists():
        sys.exit(f"{store.name} exists, and must stay as its release wrote it")
    clock = ManualClock()
    with TemporaryDirectory() as folder, build(":memory:", clock, large=True) as cluster:
        cluster.save_snapshot(file := Path(folder, "snapshot.db"))
        text = json.dumps({"time": clock.now().isoformat(), "reads": record(cluster)}, indent=1)
        store.write_bytes(gzip.compress(file.read_bytes(), mtime=0))
    expected = store.with_name(f"format-{schema.VERSION}.json.gz")
    expected.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
