"""Every operation, with what it does to the store and who may call it. None may be missing."""

from typing import TYPE_CHECKING, Any

from .operation import (
    LOCAL_ONLY,
    May,
    Operation,
    Unimported,
    operations_of,
    reads,
    waits,
    works,
    writes,
)

if TYPE_CHECKING:
    from ..cluster import Cluster
    from ..operations.capacity import Capacity
else:  # so that `Client` needs neither a store nor a scheduler
    Cluster, Capacity = Unimported("Cluster"), Unimported("Capacity")


class ClusterCatalog:
    """The operations of `Cluster`."""

    adopt = writes(Cluster.adopt, May.OPERATORS)
    apply_namespace = writes(Cluster.apply_namespace, May.OPERATORS)
    apply_node_pool = writes(Cluster.apply_node_pool, May.OPERATORS)
    apply_queues = writes(Cluster.apply_queues, May.OPERATORS)
    book_window = writes(Cluster.book_window, May.OPERATORS)
    cancel_allocation = writes(Cluster.cancel_allocation, May.OWNER)
    cancel_drain = writes(Cluster.cancel_drain, May.OPERATORS)
    cancel_windows = writes(Cluster.cancel_windows, May.OPERATORS)
    check_in = writes(Cluster.check_in, May.NODE_AGENT)
    create_token = writes(Cluster.create_token, May.OPERATORS)
    delete_namespace = writes(Cluster.delete_namespace, May.OPERATORS)
    delete_node_pool = writes(Cluster.delete_node_pool, May.OPERATORS)
    delete_queue = writes(Cluster.delete_queue, May.OPERATORS)
    delete_topology = writes(Cluster.delete_topology, May.OPERATORS)
    deregister_volume = writes(Cluster.deregister_volume, May.OPERATORS)
    disable_device = writes(Cluster.disable_device, May.OPERATORS)
    dispatch = writes(Cluster.dispatch, May.OWNER)
    drain_node = writes(Cluster.drain_node, May.OPERATORS)
    enable_device = writes(Cluster.enable_device, May.OPERATORS)
    evaluate = writes(Cluster.evaluate, May.OWNER)
    evaluate_node = writes(Cluster.evaluate_node, May.OPERATORS)
    fail_deployment = writes(Cluster.fail_deployment, May.OWNER)
    force_launch = writes(Cluster.force_launch, May.OWNER)
    forget_rules = writes(Cluster.forget_rules, May.OPERATORS)
    hold_job = writes(Cluster.hold_job, May.OWNER)
    note_scaling = writes(Cluster.note_scaling, May.OWNER)
    pause_deployment = writes(Cluster.pause_deployment, May.OWNER)
    place = writes(Cluster.place, May.MEMBERS)
    promote_deployment = writes(Cluster.promote_deployment, May.OWNER)
    purge_node = writes(Cluster.purge_node, May.OPERATORS)
    register_nodes = writes(Cluster.register_nodes, May.NODE_AGENT)
    register_volume = writes(Cluster.register_volume, May.OPERATORS)
    release_job = writes(Cluster.release_job, May.OWNER)
    report = writes(Cluster.report, May.NODE_AGENT)
    resize = writes(Cluster.resize, May.OWNER)
    resume_deployment = writes(Cluster.resume_deployment, May.OWNER)
    retry_job = writes(Cluster.retry_job, May.OWNER)
    revert_job = writes(Cluster.revert_job, May.OWNER)
    revoke_token = writes(Cluster.revoke_token, May.OPERATORS)
    scale_job = writes(Cluster.scale_job, May.OWNER)
    set_deployment_health = writes(Cluster.set_deployment_health, May.OWNER)
    set_node_eligibility = writes(Cluster.set_node_eligibility, May.OPERATORS)
    set_node_status = writes(Cluster.set_node_status, May.NODE_AGENT)
    set_scheduler_config = writes(Cluster.set_scheduler_config, May.OPERATORS)
    set_version_stable = writes(Cluster.set_version_stable, May.OWNER)
    start_job = writes(Cluster.start_job, May.OWNER)
    stop_allocation = writes(Cluster.stop_allocation, May.OWNER)
    stop_job = writes(Cluster.stop_job, May.OWNER)
    submit = writes(Cluster.submit, May.MEMBERS)
    submit_all = writes(Cluster.submit_all, May.MEMBERS)
    tag_version = writes(Cluster.tag_version, May.OWNER)
    untag_version = writes(Cluster.untag_version, May.OWNER)

    check = works(Cluster.check, May.OPERATORS)
    collect_garbage = works(Cluster.collect_garbage, May.OPERATORS)
    plan_drain = works(Cluster.plan_drain, May.OPERATORS)
    restore_snapshot = works(Cluster.restore_snapshot, May.OPERATORS)
    save_snapshot = works(Cluster.save_snapshot, May.OPERATORS)
    settle = works(Cluster.settle, May.OPERATORS)

    job_progress = waits(Cluster.job_progress, May.MEMBERS)
    node_work = waits(Cluster.node_work, May.NODE_AGENT)
    read_log = waits(Cluster.read_log, May.MEMBERS)
    wait = waits(Cluster.wait, May.MEMBERS)
    wait_for_change = waits(Cluster.wait_for_change, May.EVERYONE)

    activity = reads(Cluster.activity, May.OPERATORS)
    allocation = reads(Cluster.allocation, May.MEMBERS | May.NODE_AGENT)
    allocation_index_page = reads(Cluster.allocation_index_page, May.NODE_AGENT)
    allocation_overview = reads(Cluster.allocation_overview, May.MEMBERS)
    allocation_page = reads(Cluster.allocation_page, May.MEMBERS | May.NODE_AGENT)
    allocations = reads(Cluster.allocations, May.MEMBERS)
    authenticate = reads(Cluster.authenticate, May.OPERATORS)
    answer_logs = reads(Cluster.answer_logs, May.NODE_AGENT)
    commits = reads(Cluster.commits, May.EVERYONE)
    csi_plugins = reads(Cluster.csi_plugins, May.USERS)
    csi_volume = reads(Cluster.csi_volume, May.MEMBERS)
    csi_volumes = reads(Cluster.csi_volumes, May.MEMBERS)
    deployment = reads(Cluster.deployment, May.MEMBERS)
    deployment_health = reads(Cluster.deployment_health, May.MEMBERS)
    deployment_page = reads(Cluster.deployment_page, May.MEMBERS)
    deployments = reads(Cluster.deployments, May.MEMBERS)
    evaluation = reads(Cluster.evaluation, May.MEMBERS)
    evaluation_page = reads(Cluster.evaluation_page, May.MEMBERS)
    evaluations = reads(Cluster.evaluations, May.MEMBERS)
    expected_starts = reads(Cluster.expected_starts, May.USERS)
    explain = reads(Cluster.explain, May.MEMBERS)
    find_job = reads(Cluster.find_job, May.MEMBERS)
    find_node = reads(Cluster.find_node, May.USERS | May.NODE_AGENT | May.NEW_AGENT)
    gate = reads(Cluster.gate, May.MEMBERS)
    gpu_fragmentation = reads(Cluster.gpu_fragmentation, May.USERS)
    has_had_tokens = reads(Cluster.has_had_tokens, May.OPERATORS)
    has_missed_deadline = reads(Cluster.has_missed_deadline, May.USERS)
    host_volumes = reads(Cluster.host_volumes, May.MEMBERS | May.AGENTS)
    is_overdue = reads(Cluster.is_overdue, May.USERS)
    job = reads(Cluster.job, May.MEMBERS)
    job_diffs = reads(Cluster.job_diffs, May.MEMBERS)
    job_elements = reads(Cluster.job_elements, May.MEMBERS)
    job_health = reads(Cluster.job_health, May.MEMBERS)
    job_listing = reads(Cluster.job_listing, May.MEMBERS)
    job_overview = reads(Cluster.job_overview, May.MEMBERS)
    job_page = reads(Cluster.job_page, May.MEMBERS)
    job_source = reads(Cluster.job_source, May.MEMBERS)
    job_summary = reads(Cluster.job_summary, May.MEMBERS)
    job_version = reads(Cluster.job_version, May.MEMBERS)
    job_versions = reads(Cluster.job_versions, May.MEMBERS)
    jobs = reads(Cluster.jobs, May.MEMBERS)
    last_allocation_change = reads(Cluster.last_allocation_change, May.USERS | May.NODE_AGENT)
    last_change = reads(Cluster.last_change, May.EVERYONE)
    latest_deployment = reads(Cluster.latest_deployment, May.MEMBERS)
    ledger = reads(Cluster.ledger, May.MEMBERS)
    lookup_allocation = reads(Cluster.lookup_allocation, May.USERS)
    lookup_deployment = reads(Cluster.lookup_deployment, May.MEMBERS)
    lookup_evaluation = reads(Cluster.lookup_evaluation, May.USERS)
    lookup_job = reads(Cluster.lookup_job, May.MEMBERS)
    lookup_node = reads(Cluster.lookup_node, May.USERS)
    lookup_volume = reads(Cluster.lookup_volume, May.MEMBERS)
    match_nodes = reads(Cluster.match_nodes, May.USERS)
    mend_job = reads(Cluster.mend_job, May.MEMBERS)
    missing_rules = reads(Cluster.missing_rules, May.USERS)
    namespace = reads(Cluster.namespace, May.MEMBERS)
    namespaces = reads(Cluster.namespaces, May.USERS)
    next_due = reads(Cluster.next_due, May.USERS)
    node = reads(Cluster.node, May.USERS | May.NODE_AGENT | May.NEW_AGENT)
    node_allocations = reads(Cluster.node_allocations, May.USERS | May.NODE_AGENT)
    node_page = reads(Cluster.node_page, May.USERS)
    node_pool = reads(Cluster.node_pool, May.USERS)
    node_pools = reads(Cluster.node_pools, May.USERS)
    node_usage = reads(Cluster.node_usage, May.USERS | May.NODE_AGENT)
    nodes = reads(Cluster.nodes, May.USERS)
    now = reads(Cluster.now, May.EVERYONE)
    oldest_index = reads(Cluster.oldest_index, May.EVERYONE)
    open_evaluations = reads(Cluster.open_evaluations, May.MEMBERS)
    past_job = reads(Cluster.past_job, May.MEMBERS)
    plan = reads(Cluster.plan, May.MEMBERS)
    queue = reads(Cluster.queue, May.USERS)
    queue_loads = reads(Cluster.queue_loads, May.USERS)
    queue_status = reads(Cluster.queue_status, May.USERS)
    queues = reads(Cluster.queues, May.USERS)
    related_evaluations = reads(Cluster.related_evaluations, May.MEMBERS)
    reservations = reads(Cluster.reservations, May.USERS)
    scaling_events = reads(Cluster.scaling_events, May.MEMBERS)
    scheduler_config = reads(Cluster.scheduler_config, May.USERS)
    store_name = reads(Cluster.store_name, May.USERS)
    tokens = reads(Cluster.tokens, May.OPERATORS)
    topologies = reads(Cluster.topologies, May.USERS)
    topology = reads(Cluster.topology, May.USERS)
    topology_status = reads(Cluster.topology_status, May.USERS)
    totals = reads(Cluster.totals, May.USERS)
    usage = reads(Cluster.usage, May.USERS)
    usage_by_node = reads(Cluster.usage_by_node, May.USERS | May.NODE_AGENT)
    usage_over_time = reads(Cluster.usage_over_time, May.USERS)
    validate = reads(Cluster.validate, May.MEMBERS)
    volume_status = reads(Cluster.volume_status, May.MEMBERS)
    volumes = reads(Cluster.volumes, May.MEMBERS)
    whoami = reads(Cluster.whoami, May.EVERYONE)


class CapacityCatalog:
    """The operations of `Capacity`."""

    allocate = writes(Capacity.allocate, May.OPERATORS)
    apply = writes(Capacity.apply, May.OPERATORS)
    delete_array = writes(Capacity.delete_array, May.OPERATORS)
    delete_region = writes(Capacity.delete_region, May.OPERATORS)
    keep_alive = writes(Capacity.keep_alive, May.OPERATORS)
    release = writes(Capacity.release, May.OPERATORS)
    simulate_boot = writes(Capacity.simulate_boot, May.OPERATORS)

    scale = works(Capacity.scale, May.OPERATORS)

    config = reads(Capacity.config, May.OPERATORS)
    nodes = reads(Capacity.nodes, May.USERS)
    plan = reads(Capacity.plan, May.OPERATORS)
    status = reads(Capacity.status, May.USERS)


def remote_operations() -> dict[str, Operation[..., Any]]:
    """Return those that a server offers, by names such as `submit` and `capacity.plan`."""
    of_capacity = {f"capacity.{k}": each for k, each in operations_of(CapacityCatalog).items()}
    every = operations_of(ClusterCatalog) | of_capacity
    return {name: each for name, each in every.items() if name not in LOCAL_ONLY}
