"""The reference for `read_allocs`: every allocation is read, and no slot is settled."""

from collections import Counter, defaultdict

import numpy as np

from steppe.scheduler.reconcile.allocs import JobAllocs
from steppe.structs.alloc import Phase


def every_row(context):
    snapshot, fleet = context.snapshot, context.snapshot.fleet
    rows = snapshot.job_rows(context.evaluation.job_key)
    holding, live = (defaultdict(lambda: np.zeros(len(fleet), np.int64)) for _ in range(2))
    for row in rows:
        if row.phase != Phase.GONE and (at := fleet.rows.get(row.node_id)) is not None:
            holding[row.group][at] += 1
            live[row.group][at] += not row.terminal
    return JobAllocs(snapshot, rows, census=Counter(rows), holding={**holding}, live={**live})
