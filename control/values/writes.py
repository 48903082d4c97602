"""What a write takes, and what it answers."""

import attrs

from ...structs import Deployment, Evaluation, Job, JobSource


@attrs.frozen
class JobRequest:
    """A job for `submit_all`, with the options of `submit`."""

    job: Job
    """The job to register."""
    check_index: int | None = attrs.field(default=None, kw_only=True)
    """The `job_modify_index` that the stored job must have; 0 if there must be none."""
    source: JobSource | None = attrs.field(default=None, kw_only=True)
    """The file that it was made from."""
    preserve_counts: bool = attrs.field(default=False, kw_only=True)
    """Whether the stored job's counts are kept."""
    preserve_resources: bool = attrs.field(default=False, kw_only=True)
    """Whether the resources of the stored job's tasks are kept."""


@attrs.frozen(kw_only=True)
class Submission:
    """A job as a write stored it, and the evaluation that will schedule it."""

    job: Job
    """As stored, with its version and indexes."""
    evaluation: Evaluation | None
    """None for a periodic or parameterized job, which is never scheduled itself."""


@attrs.frozen(kw_only=True)
class DeploymentUpdate:
    """A deployment as a write stored it, and what follows from that."""

    deployment: Deployment
    evaluation: Evaluation | None = None
    reverted_to: int | None = None
    """The stable version that was registered again, after a failure with `auto_revert`."""


@attrs.frozen(kw_only=True)
class Collected:
    """How many of each a garbage collection deleted."""

    jobs: int = 0
    allocations: int = 0
    evaluations: int = 0
    deployments: int = 0
    nodes: int = 0
