"""The reference pages: their examples run, their links lead somewhere, their tables are fresh."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")])
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
WITH_EXAMPLES = [
    page
    for page in PAGES
    if EXAMPLE.search(page.read_text("utf-8"))
    and page.parent.name != "guides"  # test_guides.py follows those
    and page.name not in ("design.md", "testing.md")  # tests/mock/test_plugin.py runs the latter
]


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name)
def test_the_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    Path("nodes.json").write_text('[{"name": "a", "cpu": 4000, "memory": 8192, "disk": 9000}]')
    Path("example.nomad.hcl").write_text(
        'job "web" {\n  task "app" {\n    driver = "exec"\n  }\n}\n'
    )
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(example, {})
    assert capsys.readouterr().out == ("web.app[0] a\n" if page.name == "python.md" else "")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_a_file_and_a_heading(page):
    def is_broken(file, anchor):
        target = page.parent / file if file else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [each for each in links if is_broken(*each)] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [name(each) for each in PAGES if f"]({name(each)})" not in readme] == ["README.md"]


def test_the_tables_of_commands_are_up_to_date():
    script = runpy.run_path(ROOT / "docs/list_commands.py")
    page = script["PAGE"].read_text("utf-8")
    assert script["with_tables"](page) == page, "run: python docs/list_commands.py"
    assert [path for path, _ in script["commands"]() if f"\n| `{path}" not in page] == []
