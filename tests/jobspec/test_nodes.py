import io
import json

import pytest

from steppe.jobspec import load_nodes
from steppe.structs import InvalidInput, nodes_from_entries

ENTRY = {
    "name": "gpu-{i}",
    "count": 2,
    "cpu": 8000,
    "memory": 16384,
    "disk": 50000,
    "reserved": {"cpu": 100, "ports": "22"},
    "attributes": {"cpu.arch": "arm64"},
    "devices": [{"vendor": "nvidia", "type": "gpu", "name": "T4", "count": 2}],
    "host_volumes": {"data": {"path": "/srv/data"}},
}
WITH_BLOCKS = """
locals { gib = 1024 }
node "gpu-{i}" {
  count  = 2
  cpu    = 8000
  memory = 16 * local.gib
  disk   = 50000
  reserved { cpu = 100, ports = "22" }
  attributes { "cpu.arch" = "arm64" }
  device "nvidia/gpu/T4" { count = 2 }
  host_volume "data" { path = "/srv/data" }
}
"""
ASSIGNED = "".join(f"{key} = {json.dumps(ENTRY[key])}\n" for key in ENTRY if key != "name")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([ENTRY]),
        json.dumps({"Nodes": [ENTRY]}),
        "\ufeff" + json.dumps({"nodes": [ENTRY]}, indent=2).replace("\n", "\r\n"),
        f'node "gpu-{{i}}" {{\n{ASSIGNED}}}',
        WITH_BLOCKS,
    ],
)
def test_every_form_gives_the_same_nodes(write, text):
    nodes = load_nodes(write("nodes", text))
    assert [each.name for each in nodes] == ["gpu-1", "gpu-2"]
    assert nodes == nodes_from_entries([ENTRY])


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('[{"name": "a", "cpu": 1, "disk": 1,\n "memory": "8G"}]', "2:2"),
        ('node "a" {\n cpu = 1\n disk = 1\n memory = "8G"\n}', "4:2"),
        ('\nnode "a" {\n cpu = 1\n disk = 1\n}', "2:1"),
    ],
)
def test_a_fault_has_its_place(write, text, place):
    with pytest.raises(InvalidInput, match=rf"\[0\]\.memory: .*\(nodes:{place}\)"):
        load_nodes(write("nodes", text))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "no node block"),
        ("[]", "no nodes"),
        ('{"name": "a"}', "expected a list of nodes"),
        ('{"Nodes": [{}], "pool": "gpu"}', '"pool" would have no effect beside "Nodes"'),
        ('{"Nodes": [{}], "nodes": [{}]}', '"nodes" would have no effect'),
        ('[{"cpu": 1, "cpu": 2}]', "given twice"),
        ('node "a" {\ncpu = 1\ncpu = 2\n}', "already given on line 2"),
        ('node "a" {\nhost_volume "v" {}\nhost_volume "v" {}\n}', "already given on line 2"),
        ('node "a" { name = "b" }', "already the name"),
        ('node "a" { pool = gpu }', "put text in quotes"),
        ('job "a" {}', 'no block "job"'),
    ],
)
def test_a_file_that_is_not_a_node_file(write, refusal, text, advice):
    assert advice in refusal(load_nodes, write("nodes", text)).message


def test_cards_have_their_files_and_reasons():
    text = b"""node "a" {
      cpu    = 1000
      memory = 1000
      disk   = 1000
      named { seats = 2 }
      device "intel/gpu/arc" {
        ids       = ["card0", "card1"]
        shares    = 2
        unhealthy = { card1 = "too hot" }
        files { card0 = ["/dev/dri/card0"] }
        mounts = { card0 = ["/dev/dri/by-path/x"] }
      }
    }"""
    (node,) = load_nodes(io.BytesIO(text))
    first, second = node.devices[0].instances
    assert (first.files, first.mounts) == (("/dev/dri/card0",), ("/dev/dri/by-path/x",))
    assert (first.healthy, second.healthy, second.reason) == (True, False, "too hot")
    assert (node.named, node.devices[0].shares) == ({"seats": 2}, 2)
