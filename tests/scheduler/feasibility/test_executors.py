"""A node may say what its executor can do, and whose jobs it takes."""

import attrs
import pytest

from steppe.control import ActingCluster
from steppe.jobspec import load_job
from steppe.structs import InvalidInput
from steppe.structs.access import Actor
from steppe.structs.blocks.features import features_of
from support.cluster import job, node, placed, run
from support.queues import queue

TEMPLATE = {"Templates": [{"DestPath": "local/x", "EmbeddedTmpl": "x"}]}


def with_task(plain, **fields):
    (group,) = plain.groups
    tasks = [attrs.evolve(group.tasks[0], **fields)]
    return attrs.evolve(plain, groups=[attrs.evolve(group, tasks=tasks)])


@pytest.mark.parametrize(
    ("in_group", "in_task", "expected"),
    [
        ("", "", ()),
        ("", 'kill_signal = "SIGINT"\nlogs { max_files = 2 }\nidentity {}', ()),
        ("", 'artifact { source = "https://example.com/a" }', ("artifact",)),
        ("", 'template {\ndata = "a"\ndestination = "local/a"\n}\nvault {}', ("template", "vault")),
        ('service { provider = "nomad" }', "identity { env = true }", ("identity", "service")),
        ('network {\ndns { servers = ["192.0.2.9"] }\n}', 'user = "bob"', ("dns", "task_user")),
        ("ephemeral_disk { migrate = true }", "", ("migrate_disk",)),
    ],
)
def test_what_a_job_needs(tmp_path, in_group, in_task, expected):
    task = f'task "t" {{\ndriver = "raw_exec"\n{in_task}\n}}'
    (path := tmp_path / "a.hcl").write_text(f'job "a" {{\ngroup "g" {{\n{in_group}\n{task}\n}}\n}}')
    read = load_job(path)
    assert features_of(read, read.groups[0]) == expected


@pytest.mark.parametrize("in_queue", ["", "team"])
def test_a_job_waits_for_a_node_that_has_its_features(cluster, in_queue):
    cluster.register_nodes([node("small", features=["service"])])
    cluster.apply_queues([queue("team")])
    alike = {"queue": in_queue, "type": "batch"}
    run(cluster, with_task(job("fancy", **alike), extra=TEMPLATE), job("plain", **alike))
    assert (placed(cluster, "fancy"), placed(cluster, "plain")) == ({}, {"small": 1})
    assert 'an executor that supports "template"' in str(cluster.explain("fancy"))
    cluster.register_nodes([node("full")])
    cluster.settle()
    assert placed(cluster, "fancy") == {"full": 1}


def test_a_node_takes_only_the_jobs_of_its_users(cluster):
    cluster.register_nodes([node("own", users=["ann"])])
    for name in ("ann", "bob"):
        ActingCluster(cluster, Actor(role="user", user=name, namespaces=["default"])).submit(
            job(name)
        )
    cluster.settle()
    assert (placed(cluster, "ann"), placed(cluster, "bob")) == ({"own": 1}, {})
    assert 'a node that takes the jobs of "bob"' in str(cluster.explain("bob"))
    cluster.register_nodes([node("own", users=["ann", "bob"])])
    cluster.settle()
    assert placed(cluster, "bob") == {"own": 1}


def test_a_misspelt_feature_is_refused():
    with pytest.raises(InvalidInput, match=r'features.*got "templates"'):
        node("a", features=["templates"])
