import pytest

from steppe.api import lists
from support.http import column

KINDS = ["jobs", "allocations", "evaluations", "deployments", "nodes", "namespaces"]


@pytest.fixture
def filled(api):
    api.nodes(*"abcde")
    for space in ("x", "y-z", "x-y"):
        api.put(f"namespace/{space}", {})
        for name in ("web", "a.b", "\N{SNOWMAN}"):
            api.run(name, Namespace=space)
    return api


def pages(api, kind, **query):
    while True:
        reply = api.send("GET", kind, namespace="*", **query)
        yield reply.json
        if "X-Nomad-NextToken" not in reply.headers:
            return
        query["next_token"] = reply.headers["X-Nomad-NextToken"]


def test_pages_cover_each_list_exactly_once_in_either_order(filled):
    for kind in KINDS:
        whole = filled.get(kind, namespace="*")
        for reverse, expected in [("false", whole), ("true", whole[::-1])]:
            found = list(pages(filled, kind, per_page=2, reverse=reverse))
            assert [record for page in found for record in page] == expected, kind
            assert len(found) == (len(whole) + 1) // 2 > 1


def test_a_prefix_and_a_filter_apply_before_paging(filled):
    for query in ({"prefix": "we"}, {"filter": 'Name == "web"'}):
        found = list(pages(filled, "jobs", per_page=2, **query))
        assert [column(page, "Namespace") for page in found] == [["x", "x-y"], ["y-z"]]
    for kind in ("allocations", "evaluations", "deployments", "nodes"):
        last = filled.get(kind, namespace="x")[-1]["ID"]
        assert column(filled.get(kind, namespace="x", prefix=last[:7])) == [last]


def test_a_filter_sees_the_whole_record_and_is_never_ignored(filled):
    own = {"namespace": "x"}
    assert column(filled.get("allocations", filter='Job.ID == "web"', **own), "JobID") == ["web"]
    assert len(filled.get("nodes", filter="NodeResources.Cpu.CpuShares == 4000")) == 5
    assert filled.get("evaluations", filter='BlockedEval != ""', **own) == []
    assert filled.get("job/web/allocations", filter='ClientStatus == "lost"', **own) == []
    assert '"JobID"' in filled.refused("GET", "evaluations", filter='JobId == "web"', **own)
    filled.refused("GET", "jobs", filter="ID ===")


def test_a_nodes_allocations_are_paged_like_any_list(filled):
    node = filled.get("allocations", namespace="x")[0]["NodeName"]
    whole = filled.get(path := f"node/{node}/allocations")
    assert column(whole) == column(filled.get("allocations", namespace="*"))
    for reverse, expected in [("false", whole), ("true", whole[::-1])]:
        found = pages(filled, path, per_page=2, reverse=reverse)
        assert [record for page in found for record in page] == expected
    assert filled.get(path, prefix=whole[3]["ID"][:9]) == [whole[3]]
    assert column(filled.get(path, filter='Job.ID == "web"'), "JobID") == ["web"] * 3


def test_only_the_allocations_that_changed_are_written_again(api, monkeypatch):
    def counted(alloc, *more, write=lists.alloc_json):
        written.append(alloc.job_id)
        return write(alloc, *more)

    def written_for_a_read():
        written.clear()
        allocs, names = api.get("node/a/allocations"), [*written]
        assert allocs == [api.get(f"allocation/{each['ID']}") for each in allocs]
        return names

    written = []
    monkeypatch.setattr(lists, "alloc_json", counted)
    api.nodes("a")
    for name in "xyz":
        api.run(name, Type="batch")
    assert (written_for_a_read(), written_for_a_read()) == (["x", "y", "z"], [])
    api.report(api.live("y"), "complete")
    assert written_for_a_read() == ["y"]
    api.nodes("a", devices=[{"vendor": "nvidia", "type": "gpu", "name": "T4", "count": 1}])
    assert written_for_a_read() == ["x", "y", "z"], "each must now be kept from the card"


def test_lists_give_more_or_less_when_asked(api):
    api.nodes("a", attributes={"os.name": "debian"}, simulated=True)
    api.run("web", Meta={"owner": "ops"})
    api.run("big", cpu=9000)
    (plain,), (full,) = (
        api.get("allocations"),
        api.get("allocations", resources="true", task_states="false"),
    )
    assert ("AllocatedResources" in plain, list(plain["TaskStates"])) == (False, ["t"])
    assert (list(full["AllocatedResources"]["Tasks"]), full["TaskStates"]) == (["t"], None)
    assert column(api.get("jobs", meta="true"), "Meta") == [None, {"owner": "ops"}]
    (node,) = api.get("nodes", os="", resources="1")
    assert (node["Attributes"], "NodeResources" in node) == ({"os.name": "debian"}, True)
    assert column(api.get("evaluations", status="blocked"), "JobID") == ["big"]
    assert api.get("evaluations/count", job="big") == {"Count": 2}
    assert "\n  " in api.send("GET", "jobs", pretty="").text


def test_a_list_that_takes_several_reads_is_whole(filled, monkeypatch):
    queries = [(kind, {"namespace": "*"}) for kind in KINDS[:4]]
    queries.append(("allocations", {"namespace": "*", "filter": 'JobID == "web"', "per_page": 2}))
    whole = [filled.get(kind, **query) for kind, query in queries]
    monkeypatch.setattr("steppe.api.lists._FIRST_READ", 1)
    monkeypatch.setattr("steppe.api.lists._LARGEST_READ", 3)
    assert [filled.get(kind, **query) for kind, query in queries] == whole
