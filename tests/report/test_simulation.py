import subprocess
import sys
from datetime import timedelta

import attrs
import matplotlib
import pytest

from steppe.report import simulation_page
from steppe.structs.simulation import SimulationResult, Waits
from support.results import HOSTILE, parse, result


def charts(*results):
    """By title, the panels."""
    sections = parse(simulation_page(results)).one(".charts").all("section")
    return {each.one("h3").text: each.all("figure") for each in sections}


def legend(panel):
    return [each.text for each in panel.all("li")]


def axes(panel):
    """The labels along the time axis with its unit last, and those of the other."""
    labels = [each.text for each in panel.all("text")]
    unit = next(at for at, each in enumerate(labels) if each.isalpha())
    return labels[: unit + 1], labels[unit + 1 :]


def test_the_table_has_a_column_for_each_variant():
    never = {"": Waits(jobs=3, started=0)}
    other = {"evictions": 1234, "cost": 9.5, "finished": 7, "stuck": {"giant": "never fits"}}
    results = [result("one", timeline=()), result("two", 50, timeline=(), **other)]
    results[1] = attrs.evolve(results[1], waits_by_queue=never)
    page = parse(simulation_page(results))
    rows = page.one("#variants").rows
    assert rows[""] == ["one", "two"]
    assert rows["GPU, mean (peak)"] == ["40.0% (80.0%)"] * 2
    assert rows["Worst"] == ["10 h", "2 d 2 h"]
    assert rows["a"] == ["1 min 30 s / 2 h / 10 h", "\N{EN DASH}"]
    assert rows["(no queue)"] == ["\N{EN DASH}", "3 of 3 never started"]
    assert (rows["Evictions"], rows["Cost"]) == (["0", "1,234"], ["\N{EN DASH}", "9.50"])
    assert page.one("#stuck").text.endswith("two 3 of 10 jobs giant never fits And 2 more.")


def test_every_variant_is_shown_and_the_best_figure_is_marked():
    results = [result(f"v{n}", timeline=(), evictions=abs(n - 7), height=n / 20) for n in range(12)]
    tables = parse(simulation_page(results)).one("#variants").all("table")
    assert [name for each in tables for name in each.rows[""]] == [f"v{n}" for n in range(12)]
    marked = [(mark.parent.parent.one("th").text, mark.text) for mark in tables[1].all("mark")]
    best_use = [("GPU, mean (peak)", "27.5% (55.0%)"), ("CPU, mean (peak)", "13.8% (27.5%)")]
    assert (marked, tables[0].all("mark")) == ([*best_use, ("Evictions", "0")], [])


@pytest.mark.parametrize(
    ("queues", "other", "is_said"),
    [
        pytest.param(["a"], {"algorithm": "spread"}, True, id="queued GPU work"),
        pytest.param([""], {"algorithm": "spread"}, False, id="no queue"),
        pytest.param(["a"], {"algorithm": "spread", "lost": 1}, False, id="they differ"),
        pytest.param(["a"], {"algorithm": "fragmentation"}, False, id="not overridden"),
    ],
)
def test_it_says_when_queues_overrode_the_algorithm(queues, other, is_said, monkeypatch):
    monkeypatch.setattr("steppe.report.simulation.charts", lambda _: [])
    results = [result("one", queues=queues), result("two", queues=queues, **other)]
    assert ("made no difference" in parse(simulation_page(results)).text) == is_said


def test_variants_share_a_time_axis_unless_their_lengths_are_far_apart():
    found = charts(result("months", 2000), result("minutes", 0.2, height=0.1), result("less", 900))
    long, short = found["Waiting jobs"]
    assert (legend(long), legend(short)) == (["months", "less"], ["minutes"])
    assert (axes(long)[0][-1], axes(short)[0][-1]) == ("days", "minutes")
    assert axes(long)[1] == axes(short)[1]
    months, less, _ = found["GPUs by queue"]
    assert axes(months) == axes(less)


def test_only_what_there_is_and_what_varies_is_plotted():
    plain = result(queues=[""], utilisation={"cpu": 0.5}, fragmentation=None, steps=2)
    usual = ["CPU utilisation", "Waiting jobs", "Running allocations"]
    assert [*charts(plain)] == usual
    grown = [attrs.evolve(s, nodes=at, hourly_cost=at) for at, s in enumerate(plain.timeline)]
    found = charts(attrs.evolve(plain, timeline=grown, cost=1.0))
    assert [*found] == [*usual, "Ready nodes", "Cost per hour"]


def test_empty_runs_have_a_page_too():
    nothing = {"span": timedelta(0), "jobs": 0, "finished": 0, "waits": Waits(jobs=0, started=0)}
    empty = SimulationResult(variant="empty", algorithm="binpack", seed=0, **nothing)
    assert "No variant was run" in parse(simulation_page([])).text
    assert "nothing to plot" in parse(simulation_page([empty])).text
    (panel,) = charts(empty, result("instant", 0, height=0, steps=1))["Waiting jobs"]
    assert legend(panel) == ["instant"]


def test_names_stay_text_and_many_queues_share_a_layer():
    odd = result("a\N{RIGHT-TO-LEFT OVERRIDE}b\ud800", queues=[*HOSTILE, "z"], steps=2)
    text = simulation_page([odd, *(result(name, queues=(), steps=2) for name in HOSTILE[:6])])
    page = parse(text.encode().decode())
    labels = {each.text for each in page.all("li")}
    assert labels >= {*HOSTILE[:6], r"a\u202eb\ud800", "2 other queues"}
    assert set(page.one("#variants").rows) >= set(HOSTILE)
    ids = [each.attributes["id"] for each in page.all() if "id" in each.attributes]
    assert len(ids) == len(set(ids))


def test_the_same_results_give_the_same_page_whatever_the_users_settings():
    first = simulation_page([result()])
    with matplotlib.rc_context({"font.size": 30, "axes.facecolor": "black", "text.usetex": True}):
        assert simulation_page([result()]) == first
        assert matplotlib.rcParams["font.size"] == 30


@pytest.mark.parametrize(
    ("library", "statement"),
    [
        ("jinja2", "import steppe.report"),
        ("matplotlib", "from steppe.report import simulation_page"),
    ],
)
def test_a_missing_library_is_named_with_the_way_to_get_it(library, statement, tmp_path):
    code = f"import sys; sys.modules[{library!r}] = None; {statement}"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    advice = "in Steppe's folder, run: pip install '.[report]'"
    assert done.stderr.endswith(f"SteppeError: this page needs {library}; {advice}\n")
