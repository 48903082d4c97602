import pytest


@pytest.fixture(autouse=True)
def two_versions(steppe):
    steppe.nodes("a")
    steppe.run()
    steppe.ok("job", "scale", "web", 2)


def tag(steppe, name, *flags):
    return steppe.ok("job", "tag", "apply", "web", "--name", name, *flags)


@pytest.mark.parametrize("typed", ["0", "2025"])
def test_revert_takes_a_number_or_a_tag(steppe, typed):
    tag(steppe, "2025", "--version", 0)
    assert "reverted to version 0 as version 2" in steppe.ok("job", "revert", "web", typed)
    assert len(steppe.live()) == 1


def test_a_wrong_revert_lists_what_is_kept(steppe):
    tag(steppe, "good")
    assert "it has 0, 1 (good)" in steppe.refused("job", "revert", "web", "9" * 5000)
    assert "already" in steppe.refused("job", "revert", "web", "good")


def test_history_shows_stability_and_tags(steppe):
    assert "Version 1 of" in tag(steppe, "good", "--description", "\x1b[2J")
    row = steppe.line(steppe.ok("job", "history", "web"), "good")
    assert (row[:2], row[-1]) == (["1", "yes"], r"\x1b[2J")
    steppe.ok("job", "tag", "unset", "web", "--name", "good")
    assert "good" not in steppe.ok("job", "history", "web")
    assert "no version tagged" in steppe.refused("job", "tag", "unset", "web", "--name", "good")


def test_scaling_events_are_newest_first(steppe):
    steppe.ok("job", "scale", "web", 0)
    events = steppe.json("job", "scaling-events", "web")
    assert [(each["PreviousCount"], each["Count"]) for each in events] == [(2, 0), (1, 2)]
    assert steppe.line(steppe.ok("job", "scaling-events", "web"), "main")[:3] == ["main", "2", "0"]


def test_gc_says_what_it_deleted_and_spares_a_tagged_job(steppe):
    tag(steppe, "keep")
    steppe.ok("job", "stop", "web")
    assert "2 allocations" in steppe.ok("operator", "gc")
    steppe.ok("job", "tag", "unset", "web", "--name", "keep")
    assert "Deleted 1 job" in steppe.ok("operator", "gc")
    assert "nothing to delete" in steppe.ok("operator", "gc")
