"""The operations on a job's versions: comparing, reverting, tagging and marking them."""

from itertools import pairwise

from ...state.tables.jobs import mark_stable, set_tag
from ...structs import Conflict, Job, Trigger, VersionTag
from ...structs.validation.notes import validate_note
from ...structs.validation.typecheck import require_type
from ..reads.jobs import version_among
from ..registration import job_events
from ..values import Submission
from .core import CoreOperations, submitting
from .diff import JobDiff, diff_jobs


class VersionOperations(CoreOperations):
    """Working with the versions that are kept of a job. One is given by its number or its tag."""

    def job_diffs(
        self, job_id: str, *, namespace: str = "default", against: int | str | None = None
    ) -> list[JobDiff]:
        """Compare each version, newest first, with the one before it or `against` another."""
        kept = self.job_versions(job_id, namespace=namespace)
        if against is None:
            return [diff_jobs(older, newer) for newer, older in pairwise(kept)]
        return [diff_jobs(version_among(kept, against), each) for each in kept]

    @submitting
    def revert_job(
        self,
        job_id: str,
        version: int | str,
        *,
        namespace: str = "default",
        check_version: int | None = None,
    ) -> Submission:
        """Copy an earlier version forward. With `check_version`, only if that is the latest."""
        require_type(version, int | str, "the version")
        with self._writing("register") as (tx, new_id):
            latest = (kept := tx.job_versions(job_id, namespace=namespace))[0].version
            if check_version not in (None, latest):
                raise Conflict(f'job "{job_id}" is at version {latest}, not {check_version}')
            if (target := version_among(kept, version)).version == latest:
                raise Conflict(f'job "{job_id}" is at version {latest} already')
            return job_events.restore(tx, target, new_id, Trigger.JOB_REGISTER)

    def tag_version(
        self,
        job_id: str,
        name: str,
        *,
        namespace: str = "default",
        version: int | None = None,
        description: str = "",
    ) -> Job:
        """Name a version, the latest unless one is given, and so keep it. Returns that version.

        A version has one tag, which a new one replaces. A tag never moves to another version.
        """
        validate_note("the tag", name=(name, str), description=(description, str))
        require_type(version, int | None, "the version")
        with self._engine.transaction() as tx:
            kept = tx.job_versions(job_id, namespace=namespace)
            target = kept[0] if version is None else version_among(kept, version)
            for each in kept:
                if each.tag and each.tag.name == name and each is not target:
                    problem = f'version {each.version} of job "{job_id}" has the tag "{name}"'
                    raise Conflict(f"{problem}; remove that first")
            with self._writing("tag"):
                tag = VersionTag(name=name, description=description, time=tx.now)
                set_tag(tx, target.key, target.version, tag)
            return version_among(tx.job_versions(job_id, namespace=namespace), name)

    def untag_version(self, job_id: str, name: str, *, namespace: str = "default") -> None:
        """Remove a tag from the version that has it."""
        require_type(name, str, "the tag")
        with self._writing("tag") as (tx, _):
            tagged = version_among(tx.job_versions(job_id, namespace=namespace), name)
            set_tag(tx, tagged.key, tagged.version, None)

    def set_version_stable(
        self, job_id: str, version: int | str, stable: bool = True, *, namespace: str = "default"
    ) -> None:
        """Say whether a version is one that a failed deployment may revert to."""
        validate_note("the mark", version=(version, int | str), stable=(stable, bool))
        with self._writing("tag") as (tx, _):
            target = version_among(tx.job_versions(job_id, namespace=namespace), version)
            mark_stable(tx, target.key, target.version, stable)
