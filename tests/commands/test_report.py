import sys
from pathlib import Path

import pytest

from support.results import parse


def read(name):
    return parse(Path(name).read_text(encoding="utf-8"))


def test_it_writes_a_page_and_only_reads_the_store(steppe):
    steppe.nodes("研究")
    steppe.run(memory=9000, status=2)
    before = steppe.index()
    assert steppe.ok("report") == "Wrote steppe-report.html.\n"
    page = read("steppe-report.html")
    assert page.one("figcaption").text == "研究"
    *_, why, start = page.one("#waiting").rows["web"]
    assert ("could never fit (memory)" in why, start) == (True, "not expected")
    assert steppe.index() == before


def test_a_dash_is_standard_output(steppe):
    steppe.nodes("a")
    assert parse(steppe.ok("report", "-")).one("figcaption").text == "a"
    assert not Path("-").exists()


@pytest.mark.local
def test_with_no_store_nothing_is_created(steppe):
    assert "there is no store" in steppe.refused("report")
    assert list(Path().iterdir()) == []


@pytest.mark.local
def test_overdue_scheduling_is_warned_of_and_not_done(steppe):
    steppe.nodes("a")
    steppe("job", "run", "--detach", steppe.job_file())
    before, result = steppe.index(), steppe("report", "-")
    assert (result.status, steppe.index()) == (0, before)
    assert "steppe eval process" in result.err
    assert "was due and not yet done" in parse(result.out).text


def test_without_the_extra_it_says_what_to_install(steppe, monkeypatch):
    steppe.nodes("a")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.delitem(sys.modules, "steppe.report", raising=False)
    assert "pip install '.[report]'" in steppe.refused("report")
