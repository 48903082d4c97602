"""What a `Cluster.batch` block is given."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from ..state.db.link import ConstraintBroken
from ..state.engine import Engine
from ..state.loan import Loan, loan_of
from ..structs import Conflict


class Batch:
    """An open transaction, which Steppe owns and lends to the host's own statements."""

    def __init__(self, engine: Engine, loan: Loan) -> None:
        self._engine, self._loan = engine, loan

    @property
    def connection(self) -> sa.Connection:
        """A connection whose statements commit with the batch, or not at all.

        To commit it raises Conflict. That, a rollback, or a statement that fails outside
        `begin_nested` makes the whole batch fail.
        """
        return self._loan.through(self._engine.lender)


@contextmanager
def open_batch(engine: Engine) -> Iterator[Batch]:
    """Open a transaction, or join the caller's, and end its loan with the block."""
    is_committing = False
    try:
        with engine.transaction() as tx, (loan := loan_of(tx, engine.turns)).block():
            engine.gaps.count_batch()
            yield Batch(engine, loan)
            loan.finish()
            is_committing = loan.statements > 0
    except ConstraintBroken as error:
        if is_committing:
            raise Conflict(f"a deferred constraint failed: {error}") from None
        raise
