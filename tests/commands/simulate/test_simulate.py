import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from steppe.commands.simulate import views as simulate_progress
from steppe.control import Cluster
from steppe.structs import Namespace

pytestmark = pytest.mark.local

HOUR = 3600 * 10**9
RUN = ("simulate", "--workload", "jobs.csv")
ON_ONE = (*RUN, "--nodes", "one.json")
ARRAY = """array "cloud" {
  max_count = 4
  shape "box" {
    cores  = 4
    cpu    = 4000
    memory = 8192
    disk   = 100000
    price  = 2
  }
}"""


@pytest.fixture(autouse=True)
def files(steppe, monkeypatch):
    """Each job takes a whole node for an hour."""
    monkeypatch.setattr(simulate_progress, "_SECONDS_BETWEEN_LINES", float("inf"))
    for name, count in {"one": 1, "two": 2}.items():
        node = {"name": "n-{i}", "count": count, "cpu": 4000, "memory": 8192, "disk": 100_000}
        Path(f"{name}.json").write_text(json.dumps([node]))
    Path("jobs.csv").write_text("name,submit,duration,cpu,queue\na,0,1h,4000,x\nb,20m,1h,4000,y\n")


@pytest.fixture
def no_runs(monkeypatch):
    monkeypatch.setattr("steppe.sim.simulate", lambda *_, **__: pytest.fail("a run started"))


def row(text, label):
    line = next(line for line in text.splitlines() if line.startswith(label))
    return [cell.strip() for cell in line.removeprefix(label).split("  ") if cell.strip()]


def contents():
    """Readers of a store write to its shared memory."""
    return {p.name: p.read_bytes() for p in Path().iterdir() if not p.name.endswith("-shm")}


def test_variants_are_side_by_side_and_no_file_is_made(steppe):
    before = contents()
    out = steppe.ok(*ON_ONE, "--nodes", "two.json")
    assert row(out, "Variant") == ["one", "two"]
    assert row(out, "Worst wait") == ["40m", "0s"]
    assert row(out, "CPU use, mean / peak") == ["100.0% / 100.0%", "75.0% / 100.0%"]
    assert row(out, '"y"') == ["40m / 40m / 40m", "0s / 0s / 0s"]
    assert contents() == before


def test_repeated_options_multiply(steppe):
    options = "--algorithm spread --algorithm binpack --algorithm spread --compress 1 --compress 2"
    results = steppe.json(*ON_ONE, *options.split())
    assert [(r["Variant"], r["Algorithm"], r["Waits"]["Worst"] * 60 // HOUR) for r in results] == [
        ("x1, spread", "spread", 40),
        ("x1, binpack", "binpack", 40),
        ("x2, spread", "spread", 50),
        ("x2, binpack", "binpack", 50),
    ]
    assert set(results[0]["Timeline"][0]) >= {"Start", "End", "Utilisation", "GPUsByQueue"}


def test_files_of_one_name_are_told_apart(steppe):
    shutil.copy("two.json", "one.hcl")
    results = steppe.json(*ON_ONE, "--nodes", "one.hcl")
    assert [each["Variant"] for each in results] == ["one.json", "one.hcl"]


def test_the_seed_decides_the_failures(steppe):
    words = (*ON_ONE, "--node-mttf", "30m", "--repair-time", "5m", "--json", "--seed")
    first, again, other = (steppe.ok(*words, seed) for seed in (1, 1, 2))
    assert first == again
    assert json.loads(first)[0]["NodeFailures"] > 0
    assert json.loads(first)[0]["Timeline"] != json.loads(other)[0]["Timeline"]


def test_arrays_need_no_node_file(steppe):
    Path("cloud.hcl").write_text(ARRAY)
    (result,) = steppe.json(*RUN, "--capacity", "cloud.hcl", "--boot-delay", "6m")
    assert (result["Finished"], result["NodesStarted"]) == (2, 2)
    assert result["Waits"]["Median"] >= HOUR / 10
    assert result["Cost"] > 4


def test_a_job_that_never_finishes_is_explained_in_plain_text(steppe):
    text = "name,duration,cpu,owner\n[red]big\x1b[2J,1h,9000,me\n"
    status, out, err = steppe("simulate", "--nodes", "one.json", "--workload", "-", stdin=text)
    assert (status, err) == (0, 'Warning: <stdin>: columns that are not used: "owner"\n')
    assert '1 job never finished\n  "[red]big\\x1b[2J"\n' in out
    assert "could never fit" in out


def test_a_store_is_copied_with_its_work_and_may_get_more_nodes(steppe):
    steppe.nodes("busy", "free")
    steppe.run(asks="cpu = 4000")
    before = contents()
    alone, more = (
        steppe.json(*RUN, "--from-store", *extra)[0] for extra in ([], ["--nodes", "one.json"])
    )
    assert (alone["Waits"]["Worst"], more["Waits"]["Worst"]) == (HOUR * 2 // 3, 0)
    assert steppe.json(*RUN, "--from-store") == [alone]
    assert contents() == before


@pytest.mark.parametrize("kind", ["backup", "crashed"])
def test_a_store_that_opening_would_change_stays_untouched(steppe, kind):
    steppe.nodes("a")
    if kind == "backup":
        with closing(sqlite3.connect("steppe.db")) as link:
            link.execute("VACUUM INTO 'other.db'")
    else:
        with Cluster.open("steppe.db") as cluster:
            cluster.apply_namespace(Namespace(name="team"))
            for suffix in ("", "-wal"):
                shutil.copy(f"steppe.db{suffix}", f"other.db{suffix}")
    before = contents()
    assert steppe.json("--db", "other.db", *RUN, "--from-store")[0]["Finished"] == 2
    assert contents() == before


def test_the_report_is_one_page(steppe):
    pytest.importorskip("matplotlib")
    status, out, err = steppe(*ON_ONE, "--nodes", "two.json", "--report", "page.html", "--json")
    assert (status, len(json.loads(out)), err) == (0, 2, "The report is in page.html\n")
    assert "<svg" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("--report jobs.csv", "it is one of the inputs"),
        ("--report link", "it is one of the inputs"),
        ("--report ./steppe.db", "it is the store"),
        ("--report x.hcl", "is not one of Steppe's reports"),
        ("--report .", "it is a folder"),
        ("--report absent/page.html", "its folder does not exist"),
        (f"--report {'long' * 70}", "File name too long"),
        ("--workload jobs.csv", "give it once"),
        ("--seed 1 --seed 2", "give it once"),
        ("--node-mttf 1d --node-mttf 9d", "give it once"),
        ("--column queue", "write HEADER=FIELD, or HEADER= to drop one"),
        ("--column cpu= --column cpu=cores", '"cpu" is given twice'),
        ("--column team=queue", "the table has none such"),
        ("--nodes absent.json", "cannot read absent.json"),
        ("--nodes - --queues -", "can be read only once"),
        ("--from-store", 'there is no store at "steppe.db"'),
        ("--compress 0", "must be a number above 0"),
        (f"--seed {2**64}", "at most 18 digits"),
        ("--compress nan", "must be a number above 0"),
        ("--compress 1 --compress 1e-12", 'in the variant "x1e-12"'),
        ("--node-mttf often", "is not a length of time"),
        ("--repair-time 1h", "needs --node-mttf"),
        ("--boot-delay 1m", "needs --capacity"),
        (" ".join(f"--compress {n}" for n in range(1, 14)), "13 variants; the most is 12"),
        ("--queues both.hcl --queues x.hcl", 'there is no queue "y"'),
    ],
    ids=lambda value: value[:30],
)
@pytest.mark.usefixtures("no_runs")
def test_what_is_wrong_is_refused_before_any_run(steppe, more, words):
    Path("link").symlink_to("one.json")
    Path("x.hcl").write_text('queue "x" {}')
    Path("both.hcl").write_text('queue "x" {}\nqueue "y" {}')
    before = contents()
    assert words in steppe.refused(*ON_ONE, *more.split())
    assert contents() == before


def test_columns_are_mapped_and_dropped(steppe):
    (result,) = steppe.json(*ON_ONE, "--column", "name=queue", "--column=cpu=", "--column=queue=")
    assert ([*result["WaitsByQueue"]], result["Waits"]["Worst"] or 0) == (["a", "b"], 0)


def test_what_has_no_effect_is_said_once(steppe):
    Path("jobs.csv").write_text("duration,cores\n1h,2\n")
    status, _, err = steppe("--db", "x.db", *ON_ONE, "--algorithm=spread", "--algorithm=binpack")
    store, cores = err.splitlines()
    assert (status, store) == (0, "Warning: --db has no effect without --from-store")
    assert "a core is taken as 1,000 MHz" in cores


def test_a_cluster_must_be_given(steppe):
    assert "give --nodes, --capacity or --from-store" in steppe.refused(*RUN)


def test_what_is_no_store_is_refused_by_its_own_name(steppe):
    with closing(sqlite3.connect("other.db")) as link:
        link.execute("CREATE TABLE other (x)")
    message = steppe.refused("--db", "other.db", *RUN, "--from-store")
    assert "other.db: it is not a Steppe store" in message


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_on_standard_error(steppe, monkeypatch, is_terminal):
    words = (*ON_ONE, "--nodes", shutil.copy("two.json", "[bold]two.json"))
    quiet = steppe.ok(*words)
    monkeypatch.setattr(simulate_progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = steppe(*words)
    assert out == quiet
    assert "[bold]two (2 of 2)" in err
    assert "2 of 2 jobs finished" in err


def test_help_imports_little():
    script = "import sys, steppe.cli; steppe.cli.main(['simulate', '-h']); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert ("--workload" in out, {"sqlalchemy", "numpy"} & set(out.split())) == (True, set())
