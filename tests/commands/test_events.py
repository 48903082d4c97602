import json
import subprocess
import sys

import pytest

from support.http import PATIENCE

MAIN = "import sys; from steppe.cli import main; sys.exit(main())"


def test_events_show_what_happened_in_order(steppe):
    steppe.nodes("a")
    steppe.ok("job", "run", steppe.job_file("web"))
    steppe.ok("job", "stop", "--purge", "web")
    lines = (line.partition("  by ")[0] for line in steppe.ok("events").splitlines())
    rows = [line.split(None, 6)[3:] for line in lines]
    assert rows[0][:2] == ["Node", "NodeRegistration"]
    assert [row[3] for row in rows if row[0] == "Allocation"] == [
        "web.main[0] on a: run, running",
        "web.main[0] on a: stop, complete",
    ]
    assert ["Job", "JobDeregistered", "web", "purged"] in rows

    text = steppe.ok("events", "--json", "--topic", "Allocation:web")
    first, last = map(json.loads, text.splitlines())
    assert first["Events"][0]["Payload"]["Allocation"]["ClientStatus"] == "running"
    later = steppe.ok("events", "--json", "--topic", "allocation", "--index", first["Index"] + 1)
    assert json.loads(later) == last


@pytest.mark.local
def test_bad_options_are_refused(steppe):
    assert "no store" in steppe.refused("events")
    steppe.nodes("a")
    assert 'did you mean "Allocation"' in steppe.refused("events", "--topic", "allocs")
    assert 'no namespace "team"' in steppe.refused("events", "--namespace", "team")


def test_following_shows_other_processes_and_ends_when_its_reader_does(steppe):
    steppe.nodes("a")
    words = [sys.executable, "-c", MAIN, "events", "--follow", "--topic", "Node"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "a: ready" in process.stdout.readline()
            steppe.ok("node", "set-status", "a", "down")
            assert "a: down" in process.stdout.readline()
            process.stdout.close()
            steppe.ok("node", "set-status", "a", "ready")
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
