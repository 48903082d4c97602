"""Evaluations, as text."""

from collections.abc import Sequence

from ...structs import Evaluation, PlacementMetrics
from ..common import terminal, words


def show_table(evaluations: Sequence[Evaluation], limit: int | None, more: str) -> None:
    """Print a row for each evaluation, newest first."""
    columns: terminal.Columns[Evaluation] = {
        "ID": lambda each: words.short(each.id),
        "Namespace": lambda each: each.namespace,
        "Job": lambda each: each.job_id,
        "Priority": lambda each: each.priority,
        "Triggered by": lambda each: each.triggered_by,
        "Status": lambda each: each.status,
        "Unplaced": lambda each: sum(each.queued.values()) or None,
        "Reason": lambda each: each.waiting and each.waiting.reason,
        "Due": lambda each: "" if each.terminal else words.relative(each.wait_until),
        "Created": lambda each: words.relative(each.create_time),
    }
    terminal.table(evaluations[::-1], columns, limit, more=more)


def show_detail(evaluation: Evaluation, node_name: str) -> None:
    """Print one evaluation, with what it could not place."""
    facts = {
        "ID": evaluation.id,
        "Job": evaluation.job_id,
        "Namespace": evaluation.namespace,
        "Type": evaluation.type,
        "Priority": evaluation.priority,
        "Queue": evaluation.queue,
        "Triggered by": evaluation.triggered_by,
        "Node": node_name,
        "Deployment": words.short(evaluation.deployment_id),
        "Status": evaluation.status,
        "Description": evaluation.status_description,
        "Not before": words.when(evaluation.wait_until),
        "Created": words.when(evaluation.create_time),
        "Modified": words.when(evaluation.modify_time),
        "Previous": words.short(evaluation.previous_eval),
        "Next": words.short(evaluation.next_eval),
        "Blocked evaluation": words.short(evaluation.blocked_eval),
    }
    terminal.pairs(facts)
    if evaluation.failed or evaluation.waiting:
        _show_unplaced(evaluation)


def _show_unplaced(evaluation: Evaluation) -> None:
    waiting, failed, queued = evaluation.waiting, evaluation.failed, evaluation.queued
    if waiting:
        terminal.heading("Waiting")
        terminal.say(str(waiting))
    # One that is blocked from its start has tried no node.
    for group in dict.fromkeys([*failed, *(name for name in queued if waiting and queued[name])]):
        count = f"{queued[group]:,}" if queued.get(group) else "it was"
        terminal.heading(f'Group "{group}": {count} not placed')
        if group in failed and not (waiting and waiting.is_bound):
            _show_failure(failed[group])
    explain = words.job_command("explain", *evaluation.job_key)
    terminal.say(f"\nThat is what this evaluation found; {explain} tells how it is now.")


def _show_failure(metrics: PlacementMetrics) -> None:
    lines = [f"{words.count(metrics.nodes_evaluated, 'node')} evaluated"]
    refusals = {"filtered by": metrics.constraint_filtered, "short of": metrics.dimension_exhausted}
    for what, rules in refusals.items():
        lines += [f"{words.count(nodes, 'node')} {what} {rule}" for rule, nodes in rules.items()]
    terminal.say("\n".join(f"  {line}" for line in lines))
