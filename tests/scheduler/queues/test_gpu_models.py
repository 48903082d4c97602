"""Quotas and limits for one model of GPU, in a pool of mixed cards."""

import io
from collections import Counter

import attrs
import pytest

from steppe.jobspec import load_queues
from steppe.structs import Allotment, DeviceRequest, Gang, InvalidInput, ModelAllotment, Queue
from support.cluster import commit, job, live, node, propose
from support.queues import counts, evicted, waiting


def cards(model, count=4):
    return {"vendor": "nvidia", "type": "gpu", "name": model, "count": count}


def add_pool(cluster, h100=2, a100=2):
    """Nodes of four cards each."""
    models = ["H100"] * h100 + ["A100"] * a100
    size = {"cpu": 64_000, "memory": 262_144, "simulated": True}
    cluster.register_nodes(
        [node(f"{m}-{at}", devices=[cards(m)], **size) for at, m in enumerate(models)]
    )


def team(name, gpus=None, parent="", **h100):
    return Queue(
        name=name,
        parent=parent,
        gpu=None if gpus is None else Allotment(quota=gpus),
        gpu_models={"H100": ModelAllotment(**h100)} if h100 else {},
    )


def work(name, queue, model="", count=1, each=1, **fields):
    request = DeviceRequest(f"nvidia/gpu/{model}" if model else "gpu", each)
    return job(name, count, devices=[request], queue=queue, **{"type": "batch"} | fields)


def run(cluster, *jobs):
    for each in jobs:
        cluster.submit(each)
        cluster.settle()


def models(cluster, job_id):
    return Counter(each.node_name[:4] for each in live(cluster, job_id))


def held(cluster):
    return {s.queue.name: s.gpu_models["H100"].held for s in cluster.queue_status()}


@pytest.fixture(autouse=True)
def _audited(cluster):
    add_pool(cluster)
    yield
    assert cluster.check() == []


@pytest.mark.parametrize("speech", [None, 8], ids=["no gpu block", "within its gpu quota"])
@pytest.mark.parametrize("count", [4, 6])
def test_a_team_gets_back_its_quota_of_a_model_and_no_more(cluster, speech, count):
    cluster.apply_queues([team("vision", 8, quota=4), team("speech", speech)])
    run(cluster, work("squat", "speech", "H100", 8), work("train", "vision", "H100", count))
    assert counts(cluster, "train", "squat") == [4, 4]
    assert held(cluster) == {"vision": 4, "speech": 4}
    assert {a.eviction_cause for a in cluster.allocations("squat")} == {"", "reclaim"}


def test_teams_swap_cards_until_each_has_its_own(cluster):
    cluster.apply_queues([team("vision", 8, quota=8), team("speech", 8)])
    run(cluster, work("old", "vision", "A100", 8), work("any", "speech", count=8))
    run(cluster, work("new", "vision", "H100", 8))
    assert (models(cluster, "new"), models(cluster, "any")) == ({"H100": 8}, {"A100": 8})
    assert evicted(cluster) == {"any": 8, "old": 8}


def test_a_job_that_takes_any_card_claims_its_queues_model(cluster):
    cluster.apply_queues([team("vision", quota=4), team("speech")])
    run(cluster, work("fill", "speech", count=16), work("train", "vision", count=6))
    assert models(cluster, "train") == {"H100": 4}
    assert models(cluster, "fill") == {"H100": 4, "A100": 8}


def test_a_gang_takes_back_whole_nodes(cluster):
    cluster.apply_queues([team("vision", quota=8), team("speech", 16)])
    run(cluster, work("fill", "speech", count=16), work("train", "vision", "", 2, 4, gang=Gang()))
    assert (models(cluster, "train"), models(cluster, "fill")) == ({"H100": 2}, {"A100": 8})


@pytest.mark.parametrize(
    "speech",
    [team("speech", quota=8), team("speech", -1)],
    ids=["its own quota of the model", "an unlimited quota of GPUs"],
)
def test_what_protects_a_holder(cluster, speech):
    cluster.apply_queues([team("vision", quota=4), speech])
    run(cluster, work("own", "speech", "H100", 8), work("train", "vision", "H100"))
    assert counts(cluster, "train", "own") == [0, 8]
    assert waiting(cluster, "train").reason == "no_victims"


def test_plain_reclaim_leaves_a_team_its_quota_of_a_model(cluster):
    cluster.apply_queues([team("vision", 8, quota=6), team("speech", 8)])
    run(cluster, work("a", "vision", "A100", 8), work("h", "vision", "H100", 8))
    run(cluster, work("wants", "speech", "H100", 8))
    assert held(cluster) == {"vision": 6, "speech": 2}


def test_a_parent_is_guaranteed_what_its_children_are(cluster):
    lab = [team("lab"), team("vision", parent="lab", quota=4), team("nlp", parent="lab")]
    cluster.apply_queues([*lab, team("speech")])
    run(cluster, work("squat", "speech", "H100", 8), work("guest", "nlp", "H100", 8))
    assert held(cluster) == {"lab": 4, "vision": 0, "nlp": 4, "speech": 4}
    run(cluster, work("train", "vision", "H100", 4))
    assert held(cluster) == {"lab": 4, "vision": 4, "nlp": 0, "speech": 4}


def test_a_limit_stops_only_its_model_and_is_told(cluster):
    cluster.apply_queues([team("vision", limit=3)])
    run(cluster, work("h", "vision", "H100", 5), work("a", "vision", "A100", 5))
    assert counts(cluster, "h", "a") == [3, 5]
    told = 'over_limit: queue "vision" holds 3 H100 GPUs, and 1 more would pass its limit of 3'
    (status,) = cluster.queue_status()
    assert str(status.jobs[0].waiting) == str(cluster.explain("h").waiting) == told
    cluster.apply_queues([team("vision", limit=4)])
    cluster.settle()
    assert counts(cluster, "h") == [4]


def test_work_that_takes_any_card_goes_round_the_limit(cluster):
    cluster.apply_queues([team("vision", limit=2)])
    run(cluster, work("any", "vision", count=12))
    assert models(cluster, "any") == {"H100": 2, "A100": 8}
    assert (waiting(cluster, "any").reason, waiting(cluster, "any").model) == ("over_limit", "H100")


def test_a_gang_takes_as_much_of_a_model_as_its_limit_allows(cluster):
    cluster.apply_queues([team("vision", limit=4)])
    run(cluster, work("mixed", "vision", "", 3, 4, gang=Gang()))
    assert models(cluster, "mixed") == {"H100": 1, "A100": 2}


def test_work_that_cannot_be_evicted_stays_within_the_quota(cluster):
    cluster.apply_queues([team("vision", quota=2)])
    run(cluster, work("serve", "vision", "H100", 3, type="service"))
    assert counts(cluster, "serve") == [2]
    assert waiting(cluster, "serve").reason == "non_preemptible_over_quota"


@pytest.mark.parametrize("parent", ["", "lab"])
def test_what_cannot_be_evicted_leaves_the_cards_that_are_promised(cluster, parent):
    teams = [team("vision", parent=parent, quota=5), team("speech", 8, parent), team("nlp")]
    cluster.apply_queues([team("lab"), *teams])
    run(cluster, work("a", "speech", "H100", 2, type="service"))
    run(cluster, work("b", "nlp", count=12, type="service"))
    assert waiting(cluster, "b").reason == "non_preemptible_over_quota"
    run(cluster, work("train", "vision", "H100", 5))
    assert [models(cluster, each)["H100"] for each in ("a", "b", "train")] == [2, 1, 5]
    cluster.stop_job("a")
    cluster.settle()
    assert models(cluster, "b") == {"H100": 3, "A100": 8}
    cluster.register_nodes([node("H100-new", cpu=64_000, devices=[cards("H100")])])
    cluster.settle()
    assert counts(cluster, "b") == [12]


def test_a_sibling_leaves_what_is_promised_of_their_parents_quota(cluster):
    inside = [team("vision", parent="lab", quota=4), team("nlp", parent="lab")]
    cluster.apply_queues([team("lab", quota=6), *inside])
    run(cluster, work("serve", "nlp", "H100", 6, type="service"))
    assert counts(cluster, "serve") == [2]


def test_a_limit_alone_promises_nothing(cluster):
    cluster.apply_queues([team("vision", limit=2), team("speech")])
    run(cluster, work("serve", "speech", "H100", 8, type="service"))
    assert counts(cluster, "serve") == [8]


def test_a_name_governs_the_cards_that_have_it_as_a_word(cluster):
    real = {"sxm": "NVIDIA H200 141GB HBM3", "pcie": "NVIDIA H200-NVL", "other": "NVIDIA GH200"}
    size = {"cpu": 64_000, "simulated": True}
    cluster.register_nodes([node(n, devices=[cards(m)], **size) for n, m in real.items()])
    vision = Queue(name="vision", gpu_models={"h200": ModelAllotment(quota=6, limit=6)})
    assert cluster.apply_queues([vision, team("speech")]) == []
    run(cluster, work("fill", "speech", count=28), work("train", "vision", count=12))
    assert {each.node_name for each in live(cluster, "train")} == {"sxm", "pcie"}
    assert counts(cluster, "train", "fill") == [6, 22]
    cluster.apply_queues([Queue(name="nlp", gpu_models={"H200-NVL": ModelAllotment()})])
    sizes = {name: each.capacity for name, each in cluster.queue_status()[0].gpu_models.items()}
    assert sizes == {"h200": 4, "H200-NVL": 4}


@pytest.mark.parametrize("model", ["H100", ""])
def test_a_higher_priority_preempts_to_stay_under_the_limit(cluster, model):
    cluster.apply_queues([team("vision", limit=2), team("speech")])
    run(cluster, work("other", "speech", "A100", 8), work("low", "vision", "H100", 2, priority=10))
    run(cluster, work("high", "vision", model, priority=90))
    assert counts(cluster, "high", "low", "other") == [1, 1, 8]


def test_the_applier_refuses_a_stale_plan_that_passes_the_limit(cluster):
    cluster.apply_queues([team("vision", limit=4)])
    cluster.submit_all([work(name, "vision", "H100", 3) for name in "ab"])
    plans = [propose(cluster, cluster.evaluations(name)[0]) for name in "ab"]
    assert [len(each.placed) for each in plans] == [3, 3]
    for each in plans:
        commit(cluster, each)
    assert counts(cluster, "a", "b") == [3, 0]


def test_work_that_ran_before_the_block_was_added_is_counted(cluster):
    cluster.apply_queues([team("vision"), team("speech")])
    run(cluster, work("early", "speech", "H100", 5))
    cluster.apply_queues([team("vision", quota=4)])
    assert held(cluster) == {"vision": 0, "speech": 5}
    cluster.delete_queue("vision")
    assert (cluster.queue_status()[0].gpu_models, cluster.check()) == ({}, [])


def test_quotas_that_cannot_hold_are_warned_of(cluster):
    typo = Queue(name="typo", gpu_models={"H10": ModelAllotment(quota=1)})
    assert cluster.apply_queues([team("vision", 4, quota=9), typo]) == [
        'no GPU counts as the model "H10"; the nodes have "A100", "H100"',
        'the H100 quotas in node pool "default" add up to 9, but it has 8, so they cannot all hold',
        'the quotas of queue "vision" for single models add up to 9, but its gpu quota, '
        "which counts those cards too, is 4",
    ]


def read(body):
    return load_queues(io.BytesIO(f'queue "vision" {{\n{body}\n}}'.encode())).queues[0]


def test_a_file_has_blocks_with_and_without_a_model():
    body = 'gpu { quota = 8 }\ngpu "H100" { quota = 4 }\ngpu "L4" { limit = "unlimited" }'
    both = {"H100": ModelAllotment(quota=4), "L4": ModelAllotment()}
    assert read(body) == attrs.evolve(team("vision", 8), gpu_models=both)


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ('gpu "H100" {\nquota = 4\nlimit = 2\n}', r"at most the limit \(2\), got 4 .*:3:1"),
        ('gpu "H100" { quota = -3 }', "must be from 0 to"),
        ('gpu "H100" { weight = 2 }', 'has no attribute "weight"'),
        ('gpu "" { quota = 2 }', "gpu_models"),
        ('gpu "H100" "80GB" { quota = 2 }', "needs one name"),
    ],
)
def test_a_faulty_block_is_refused(body, told):
    with pytest.raises(InvalidInput, match=told):
        read(body)
