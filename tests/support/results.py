"""Made-up results of simulations, and a reader of the pages that show them."""

import math
from datetime import timedelta
from html.parser import HTMLParser

from steppe.structs.simulation import Sample, SimulationResult, Waits

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=/probe onerror=alert(1)>',
    "</title></svg><b>&amp;",
    r"$\frac{$ costs $5",
    "_hidden",
    "研究チーム مرحبا 🚀",
    "{{ 7 * 7 }}",
    "W" * 70,
]


def result(variant="default", hours=10.0, *, queues=("a", "b"), height=0.8, steps=24, **fields):
    span = timedelta(hours=hours)
    waves = [height * math.sin(math.pi * (at + 0.5) / steps) for at in range(steps)]
    timeline = [
        Sample(
            start=span * at / steps,
            end=span * (at + 1) / steps,
            utilisation={"gpu": wave, "cpu": wave / 2},
            fragmentation=wave / 10,
            running=wave * 100,
            waiting=wave * 40,
            nodes=12,
            gpus_by_queue=dict.fromkeys(queues, wave * 10),
        )
        for at, wave in enumerate(waves)
    ]
    times = {"median": timedelta(seconds=90), "p95": timedelta(hours=2), "worst": span}
    waits = Waits(jobs=10, started=10, **times)
    usual = {
        "algorithm": "binpack",
        "seed": 1,
        "jobs": 10,
        "finished": 10,
        "utilisation": {"gpu": height / 2, "cpu": height / 4},
        "peak_utilisation": {"gpu": height, "cpu": height / 2},
        "waits": waits,
        "waits_by_queue": dict.fromkeys(queues, waits),
        "fragmentation": 0.05,
        "timeline": timeline,
    }
    return SimulationResult(variant=variant, span=span, **usual | fields)


class Element:
    def __init__(self, tag, attributes=(), parent=None):
        self.tag, self.attributes, self.parent, self.content = tag, dict(attributes), parent, []

    @property
    def text(self):
        whole = "".join(
            each if isinstance(each, str) else f" {each.text} " for each in self.content
        )
        return " ".join(whole.split())

    def all(self, wanted=None):
        """The descendants with a tag, a `.class` or an `#id`."""
        found = []
        for each in self.content:
            if not isinstance(each, str):
                found += [each] * (wanted is None or wanted in each.selectors) + each.all(wanted)
        return found

    def one(self, wanted):
        (found,) = self.all(wanted)
        return found

    @property
    def selectors(self):
        classes = self.attributes.get("class", "").split()
        return [self.tag, f"#{self.attributes.get('id')}", *(f".{each}" for each in classes)]

    @property
    def rows(self):
        cells = ([c.text for c in row.content if not isinstance(c, str)] for row in self.all("tr"))
        return {first: rest for first, *rest in cells}

    @property
    def records(self):
        """The rows of its one table by their names, each with its cells by their headings."""
        (headings,) = self.one("thead").rows.values()
        rows = self.one("tbody").rows.items()
        return {name: dict(zip(headings, cells, strict=True)) for name, cells in rows}

    @property
    def facts(self):
        return {each.text: each.parent.one("dd").text for each in self.all("dt")}


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = Element("document")

    def handle_starttag(self, tag, attrs):
        self.open.content.append(element := Element(tag, attrs, self.open))
        if tag not in ("meta", "link", "input"):
            self.open = element

    def handle_endtag(self, tag):
        assert tag == self.open.tag
        self.open = self.open.parent

    def handle_data(self, data):
        self.open.content.append(data)


def parse(page, *, served=False):
    """It must be well nested, and have nothing that runs or that is fetched.

    One that is served has its one script, and relative links.
    """
    reader = _Reader()
    reader.feed(page)
    document = reader.open
    assert document.tag == "document"
    assert len(document.all("script")) == served
    starts = ("#", "data:", *("?", "./", "../", "ui/") * served)
    for each in document.all():
        assert each.tag not in ("img", "iframe", "object")
        for name, value in each.attributes.items():
            assert not name.startswith("on")
            assert not name.endswith(("href", "src")) or value.startswith(starts)
    return document
