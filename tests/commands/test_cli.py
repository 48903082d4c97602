import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import click
import pytest

from steppe.cli import root
from steppe.control import Cluster
from steppe.scheduler import GenericScheduler


def process(*words, before="", after="", **options):
    """Run the command in a process of its own."""
    script = f"import sys\nfrom steppe.cli import main\n{before}\nstatus = main()\n{after}\n"
    command = [sys.executable, "-c", script + "sys.exit(status)", *words]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, text=True, check=False, **options)


def verbs(command, path):
    if not isinstance(command, click.Group):
        yield path, command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from verbs(command.get_command(context, name), (*path, name))


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"sqlalchemy", "numpy", "rich", "steppe.structs"}),
        *(
            ([noun, "--help"], {"sqlalchemy", "numpy"})
            for noun in ("node", "deployment", "queue", "topology")
        ),
        (["job", "validate", "web.hcl"], {"sqlalchemy", "numpy"}),
        (["job", "run", "--output", "web.hcl"], {"sqlalchemy", "numpy"}),
    ],
)
def test_light_commands_import_little(steppe, words, unwanted):
    steppe.job_file()
    result = process(*words, after="print(*sys.modules, file=sys.stderr)")
    loaded = set(result.stderr.split())
    assert (result.returncode, "click" in loaded, loaded & unwanted) == (0, True, set())


@pytest.mark.parametrize("noun", root.commands)
def test_every_verb_has_help(steppe, noun):
    for path, command in verbs(root.get_command(click.Context(root), noun), (noun,)):
        assert command.help.split()[0] in steppe.ok(*path, "--help")


def test_version(steppe):
    assert re.fullmatch(r"steppe \d+\.\d+\S*\n", steppe.ok("--version"))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("jbo", "--help"),
        ("job run", "FILE"),
        ("job status -json", "two dashes: --json"),
        ("job run -check-index=3 x", "two dashes: --check-index=3"),
        ("node status -verbose", "--help"),
        ("node list", "`steppe node status`"),
        ("job cancel web", "`steppe job stop`"),
        ("job requeue web", "`steppe job retry`"),
        ("job priority web 60", "`steppe job update`"),
        ("run --dependency=afterok:a true", "write --after JOB"),
        ("run --after afterany:a:b true", "write --after a:any --after b:any."),
        ("logs web", "`steppe job logs`"),
        ("run --gres=gpu:1 true", "write --gpus N"),
        ("run -N2 true", "write --count N --gang"),
        ("run --time 10:00 true", "01:30:00 in full"),
        ("run --count 2 --time 00:00:00 true", "more than 0"),
        ("job status --db x", "before the command"),
        ("node set-status a asleep", "ready"),
        ("job scale web many", "many"),
    ],
)
def test_wrong_usage_is_status_1(steppe, words, advice):
    assert advice in steppe.refused(*words.split())


@pytest.mark.parametrize("words", ["job status", "operator check", "job stop web", "node purge a"])
@pytest.mark.local
def test_a_missing_store_is_not_created(steppe, words):
    assert "no store at steppe.db" in steppe.refused(*words.split())


def test_the_store_is_the_option_else_the_variable(steppe, monkeypatch):
    monkeypatch.setenv("STEPPE_DB", "variable.db")
    steppe.ok("namespace", "apply", "one")
    steppe.ok("--db", "sqlite:///option.db", "namespace", "apply", "two")
    assert sorted(each.name for each in Path().iterdir()) == ["option.db", "variable.db"]
    assert [each["Name"] for each in steppe.json("namespace", "list")] == ["default", "one"]


@pytest.mark.parametrize("name", ["text.db", "other.db"])
@pytest.mark.parametrize("words", ["job status", "namespace apply lab"])
def test_a_foreign_file_is_left_alone(steppe, name, words):
    Path("text.db").write_text("a shopping list\n" * 100)
    with closing(sqlite3.connect("other.db")) as link:
        link.execute("CREATE TABLE guests (name)")
    before = Path(name).read_bytes()
    assert "not a Steppe store" in steppe.refused("--db", name, *words.split())
    assert Path(name).read_bytes() == before


def test_text_that_is_not_utf8_is_refused(steppe):
    steppe.nodes("a")
    assert re.search("not UTF-8|valid Unicode", steppe.refused("job", "status", "\udcff"))


def test_a_full_disk_changes_nothing(steppe):
    pytest.importorskip("resource")
    steppe.nodes("a", cpu=10**6, memory=10**6, disk=10**6)
    before, file = steppe.index(), steppe.job_file(count=2000)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))"
    result = process("job", "run", file, before=limit)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "disk" in result.stderr
    assert steppe.index() == before


def test_a_closed_pipe_is_silent_and_keeps_the_status(steppe):
    reader, writer = os.pipe()
    os.close(reader)
    result = process("job", "run", steppe.job_file(), stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (2, "")


@pytest.mark.local
def test_an_interrupt_while_scheduling_changes_nothing(steppe, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    steppe.nodes("a")
    before = steppe.index()
    monkeypatch.setattr(Cluster, "settle", interrupt)
    result = steppe("job", "run", steppe.job_file())
    assert (result.status, result.out, result.err.strip()) == (130, "", "Interrupted.")
    assert steppe.index() == before


def test_a_scheduler_that_raises_is_a_warning_and_not_a_success(steppe, monkeypatch):
    steppe.nodes("a")
    monkeypatch.setattr(GenericScheduler, "schedule", lambda *_: 1 / 0)
    result = steppe("job", "run", steppe.job_file())
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "ZeroDivisionError" in result.err
    assert "will try again" in result.out


def test_the_demos_story_is_true_and_leaves_nothing(steppe, monkeypatch, tmp_path):
    monkeypatch.setenv("STEPPE_DB", str(tmp_path / "mine.db"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    steps = dict(each.split("\n", 1) for each in steppe.ok("demo").split("$ steppe ")[1:])
    spread = steps["job run web.nomad.hcl"]
    assert (spread.count(" east-"), spread.count(" west-")) == (2, 2)
    assert "completed successfully" in spread
    assert "(full now)" in steps["job run tune.nomad.hcl"]
    assert "(could never fit)" in steps["job plan --must-fit giant.nomad.hcl"]
    assert re.search(r"(\d) lost on east-1; \1 placed", steps["node set-status east-1 down"])
    assert 'Job "web"' not in steps["node set-status east-1 ready"]
    assert 'Job "tune": 1 placed on gpu-' in steps["job stop train"]
    assert "No faults" in steps["operator check"]
    assert "[1] hello from rank 1 of 2" in [*steps.values()][-1]
    assert list(tmp_path.iterdir()) == []
