import json

import pytest

from steppe.jobspec import ParseError, parse_job


@pytest.fixture
def evaluate():
    """The value of an expression, which starts on line 2, column 1."""

    def run(expression, declarations="", **options):
        text = f'job "j" {{ region = jsonencode(\n{expression}\n) }}\n{declarations}'
        return json.loads(parse_job(text, **options)["Region"])

    return run


@pytest.fixture
def refusal():
    """The ParseError that a call raises."""

    def run(action, *arguments, **options):
        with pytest.raises(ParseError) as caught:
            action(*arguments, **options)
        return caught.value

    return run


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in the working folder, and give its name."""
    monkeypatch.chdir(tmp_path)

    def run(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return run
