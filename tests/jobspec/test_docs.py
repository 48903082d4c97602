import io
import re
from pathlib import Path

from steppe.jobspec import (
    load_job,
    load_namespace,
    load_node_pool,
    load_nodes,
    load_queues,
    load_volumes,
)
from steppe.jobspec.functions import FUNCTIONS

DOCS = Path(__file__).parents[2] / "docs"


def examples(page):
    found = re.findall(rb"```(?:hcl|json)\r?\n(.*?)```", (DOCS / page).read_bytes(), re.DOTALL)
    return [io.BytesIO(each) for each in found]


def test_the_job_example_loads():
    example, *_ = examples("job-files.md")
    groups = load_job(example).groups
    assert [(each.name, each.count) for each in groups] == [("web-east", 2), ("web-west", 1)]


def test_the_queue_examples_load():
    _, job, as_hcl, as_json, with_neighbours = examples("job-files.md")
    assert load_job(with_neighbours).exclusive_by == "tenant"
    assert load_job(job).groups[0].min_count == 8
    assert load_queues(as_hcl) == load_queues(as_json)


def test_the_other_examples_load():
    as_json, as_hcl, volume, pool, namespace = examples("node-files.md")
    assert load_nodes(as_json) == load_nodes(as_hcl)
    assert load_volumes(volume)[0].id == "photos"
    assert load_node_pool(pool).memory_oversubscription is True
    assert load_namespace(namespace).name == "lab"


def test_every_function_is_listed():
    table = (DOCS / "job-files.md").read_text().split("| Kind | Names |")[1].split("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == {*FUNCTIONS, "can", "convert", "try"}
