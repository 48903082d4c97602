"""A short run of `bench/fuzz.py`. Its target raises for anything but a value or a SteppeError."""

import json
from collections import Counter
from contextlib import closing
from itertools import islice

import fuzz
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.sqlite

VALID = fuzz.samples()
QUICK = settings(max_examples=40, derandomize=True, database=None, deadline=None)
SCALARS = st.sampled_from(fuzz.ODD_VALUES) | st.integers(max_value=100) | st.floats() | st.text()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)


@pytest.fixture(scope="module")
def target():
    with closing(fuzz.Target()) as opened:
        yield opened


@pytest.mark.parametrize("kind", fuzz.KINDS)
def test_mutated_samples_load_or_are_refused(target, kind):
    stream = islice(fuzz.inputs(1, {kind: VALID[kind]}), 120)
    accepted = Counter(target.feed(*each) for each in stream)
    assert min(accepted[True], accepted[False]) >= 10


@pytest.mark.parametrize("kind", ["job-json", "nodes"])
@QUICK
@given(data=st.data(), value=VALUES)
def test_any_value_in_any_field_loads_or_is_refused(target, kind, data, value):
    tree = json.loads(VALID[kind][0])
    places = fuzz.slots(tree)
    parent, key = places[data.draw(st.integers(0, len(places) - 1))]
    parent[key] = value
    text = json.dumps(tree).encode()
    # The same answer twice shows that the first left nothing behind.
    assert target.feed(kind, text) == target.feed(kind, text)


@pytest.mark.parametrize("kind", fuzz.KINDS)
@QUICK
@given(noise=st.binary(max_size=20) | st.text(max_size=20).map(str.encode))
def test_noise_is_refused(target, kind, noise):
    assert not target.feed(kind, noise.replace(b"\n", b"").replace(b"\r", b""))
