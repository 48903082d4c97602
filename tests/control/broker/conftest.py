import pytest

from steppe.control.broker import worker


@pytest.fixture
def tries(monkeypatch):
    """The job of each evaluation that reaches a scheduler."""
    seen, propose = [], worker.Worker.propose

    def recording(self, context, scheduler=None):
        seen.append(context.evaluation.job_id)
        return propose(self, context, scheduler)

    monkeypatch.setattr(worker.Worker, "propose", recording)
    return seen
