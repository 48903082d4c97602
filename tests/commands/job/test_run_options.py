"""What is caught before a command or a `raw_exec` task reaches an agent."""

import pytest

MODELS = ("NVIDIA A10", "NVIDIA A100-SXM4-80GB", "Max 1550 (OAM)")


@pytest.mark.parametrize(
    ("asked", "nodes"),
    [
        ("a10:1", ["n0"]),
        ("A100:0.5", ["n1"]),
        ("1550 (oam):1", ["n2"]),
        ("A1:1", []),
        ("gpu:a10:1", ["n0"]),
    ],
)
def test_gpus_of_one_model_are_asked_for_by_a_word_of_its_name(steppe, asked, nodes):
    for number, model in enumerate(MODELS):
        cards = {"vendor": "v", "type": "gpu", "name": model, "count": 1}
        steppe.nodes(f"n{number}", devices=[cards])
    job = steppe.ok("run", "--detach", "--gpus", asked, "true").strip()
    steppe.ok("eval", "process")
    assert [each["NodeName"] for each in steppe.live(job)] == nodes


@pytest.mark.parametrize(("key", "warns"), [("comand", True), ("command", False), ("gid", False)])
def test_a_misspelt_key_of_raw_exec_gets_a_warning(steppe, key, warns):
    task = f'task "t" {{\ndriver = "raw_exec"\nconfig {{\n{key} = "x"\n}}\n}}'
    result = steppe("job", "validate", "-", stdin=f'job "j" {{\n{task}\n}}')
    assert (result.status, 'did you mean "command"?' in result.err) == (0, warns)
