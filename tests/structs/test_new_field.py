"""A field is declared once: a copy of the source gets one line for each, and no other change."""

import io
import sys
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from shutil import copytree

import pytest

ROOT = Path(__file__).parents[2]
ADDED = {
    # After the line on the left. The job's comes after those that the store sets.
    "    job_modify_index: int = field(0, SERVER)\n": (
        "budget: int = field(7, between(1, 99), IN_PLACE, ANY_NODE)"
    ),
    "    min_count: int | None = field(None, IN_PLACE, ANY_NODE)\n": 'flavour: str = ""',
    "    lifecycle: Lifecycle | None = None\n": (
        'warm_up: timedelta = field(timedelta(0), NOT_NEGATIVE, json="Warmth", hcl="warmth")'
    ),
    "    cores: int = field(0, at_least(0))\n": "swap: int = field(0, at_least(0), ANY_NODE)",
}
FILE = """job "j" {{
  {job}
  group "g" {{
    {group}
    task "t" {{
      driver = "exec"
      {task}
      resources {{ {resources} }}
    }}
  }}
}}"""
GIVEN = {
    "job": "budget = 9",
    "group": 'flavour = "mild"',
    "task": 'warmth = "2s"',
    "resources": "swap = 64",
}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Imports a module of the changed copy, which is the package `trial`."""
    folder = tmp_path_factory.mktemp("source") / "trial"
    copytree(ROOT / "structs", folder / "structs")
    for name in ("capacity", "control", "devices", "jobspec", "scheduler", "state"):
        (folder / name).symlink_to(ROOT / name)
    for before, line in ADDED.items():
        (path,) = (each for each in folder.glob("structs/job/*.py") if before in each.read_text())
        source = path.read_text().replace(before, f"{before}    {line}\n")
        path.write_text(f"from ..fields import ANY_NODE\n{source}")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder.parent)
        yield lambda name: import_module(f"trial.{name}")
    for name in [each for each in sys.modules if each.split(".")[0] == "trial"]:
        del sys.modules[name]


@pytest.fixture
def load(trial):
    def run(**lines):
        text = FILE.format(**dict.fromkeys(GIVEN, "") | lines)
        return trial("jobspec").load_job(io.BytesIO(text.encode()))

    return run


def added(job):
    (group,) = job.groups
    (task,) = group.tasks
    return job.budget, group.flavour, task.warm_up, task.resources.swap


def test_it_is_read_from_hcl_and_survives_json_and_submission(trial, load):
    expected = 9, "mild", timedelta(seconds=2), 64
    job = load(**GIVEN)
    assert (added(load()), added(job)) == ((7, "", timedelta(0), 0), expected)
    plain = trial("structs.codec.nomad_json").write(job)
    assert (plain["Budget"], plain["TaskGroups"][0]["Tasks"][0]["Warmth"]) == (9, 2 * 10**9)
    with trial("control").Cluster.open(":memory:") as cluster:
        cluster.submit(trial("structs").job_from_api(plain))
        assert added(cluster.job("j")) == expected


def test_its_bounds_hold_and_point_into_the_file(trial, load):
    with pytest.raises(trial("structs").InvalidJob) as caught:
        load(job="budget = 0", task='warmth = "-1s"', resources="swap = -1")
    assert sorted(map(str, caught.value.faults)) == [
        "budget: must be from 1 to 99, got 0 (<stdin>:2:3)",
        "groups[0].tasks[0].resources.swap: must be 0 or more, got -1 (<stdin>:8:19)",
        "groups[0].tasks[0].warm_up: must be at least 0s, got -1s (<stdin>:7:7)",
    ]


def test_a_misspelling_of_it_is_named(trial, load):
    with pytest.raises(trial("jobspec").ParseError, match='did you mean "flavour"'):
        load(group='flavor = "mild"')
    with pytest.raises(trial("structs").InvalidJob, match='did you mean "Budget"'):
        trial("structs").job_from_api({"ID": "j", "Budgte": 3})


@pytest.mark.parametrize(
    ("part", "key", "replaces", "bears_on_fit"),
    [
        ("job", "Budget", False, False),
        pytest.param("group", "Flavour", True, True, id="one that says nothing is safe"),
        ("task", "Warmth", True, True),
        ("resources", "Swap", True, False),
    ],
)
def test_a_change_does_what_is_declared(trial, load, part, key, replaces, bears_on_fit):
    old, new = load(), load(**{part: GIVEN[part]})
    assert trial("structs.codec.essence").is_destructive(old, new, "g") is replaces
    placement_key = trial("structs.fields.declaration").placement_key
    keys = {placement_key(each, each.groups[0]) for each in (old, new)}
    assert len(keys) == 1 + bears_on_fit
    diff = trial("control.diff")
    assert f"name='{key}'" in repr(diff.diff_jobs(old, new))
    assert (key in diff.duration_keys()) is (part == "task")


def test_it_is_put_back_when_nomads_client_drops_it(trial, load):
    write = trial("structs.codec.nomad_json").write
    dropped = write(load())
    del dropped["TaskGroups"][0]["Tasks"][0]["Resources"]["Swap"]
    mending = trial("structs.nomad.sent_back").Mending(dropped, job := load(**GIVEN))
    assert trial("structs").job_from_api(mending.plain) == job
