"""Draw docs/cluster.png from a made-up cluster. It needs the `test` extra and Chromium."""

import io
import random
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from steppe.api import Server
from steppe.control import ActingCluster, Cluster, ManualClock
from steppe.structs import (
    Allotment,
    DeviceRequest,
    Gang,
    Job,
    Level,
    Node,
    Queue,
    Resources,
    Task,
    TaskGroup,
    Topology,
)
from steppe.structs.access import Actor
from steppe.structs.node import DeviceGroup, DeviceInstance, Driver

QUEUES = [
    Queue(name="research", gpu=Allotment(quota=480, weight=2)),
    Queue(name="language", parent="research", gpu=Allotment(quota=320, weight=2)),
    Queue(name="vision", parent="research", gpu=Allotment(quota=160)),
    Queue(name="serving", gpu=Allotment(quota=192)),
    Queue(name="notebooks", gpu=Allotment(quota=32, limit=64)),
]
FABRIC = Topology(name="fabric", levels=[Level("block", "block"), Level("rack", "rack")])


def node(number: int) -> Node:
    cards = [DeviceInstance(f"gpu{at}", healthy=(8 * number + at) % 311 != 150) for at in range(8)]
    return Node(
        name=f"gpu-{number:03}",
        cpu=192_000,
        memory=1_048_576,
        disk=1_000_000,
        meta={"block": f"block-{number // 48 + 1}", "rack": f"rack-{number // 16 + 1}"},
        devices=[DeviceGroup(vendor="nvidia", type="gpu", name="H100", instances=cards)],
        drivers={"exec": Driver()},
        simulated=True,
    )


def job(name: str, queue: str, count: int, gpus: float, *, gang: bool = False) -> Job:
    ask = DeviceRequest("gpu", int(gpus) or 1, millicores=int(gpus * 1000) if gpus < 1 else None)
    cpu, memory = (int(gpus * random.uniform(0.4, 1) * each) for each in (24_000, 128_000))
    resources = Resources(cpu=cpu, memory=memory, devices=[ask])
    task = Task(name="main", driver="exec", config={"run_for": "24h"}, resources=resources)
    groups = [TaskGroup(name="worker", count=count, tasks=[task])]
    terms = {"gang": Gang() if gang else None, "max_runtime": timedelta(hours=random.randint(2, 9))}
    return Job(id=name, type="batch", queue=queue, groups=groups, **terms)


def submit(cluster: Cluster, user: str, *jobs: Job) -> None:
    ActingCluster(cluster, Actor(role="user", user=user, namespaces=["default"])).submit_all(jobs)


def fill(cluster: Cluster, clock: ManualClock) -> None:
    cluster.register_nodes(map(node, range(144)))
    cluster.apply_queues(QUEUES, topologies=[FABRIC])
    jobs = [
        *(job(f"train-{n}", "language", 8, 8, gang=True) for n in range(7)),
        *(job(f"tune-{n}", "vision", 2, random.choice([1, 2, 4])) for n in range(64)),
        *(job(f"model-{n}", "serving", 4, random.choice([0.6, 0.7, 1])) for n in range(48)),
        *(job(f"notebook-{n}", "notebooks", 3, random.choice([0.25, 0.5])) for n in range(36)),
    ]
    random.shuffle(jobs)
    submit(cluster, "ada", *jobs)
    cluster.settle()
    for each in jobs[::7]:
        cluster.stop_job(each.id)
    cluster.set_node_status("gpu-021", "down")
    cluster.set_node_eligibility("gpu-140", False)
    submit(cluster, "ada", job("pretrain", "language", 64, 8, gang=True))
    submit(cluster, "ben", job("course", "notebooks", 48, 1, gang=True))
    cluster.settle()
    clock.advance(timedelta(minutes=12))
    cluster.settle()


def photograph(url: str) -> Image.Image:
    """Take the page as far as the end of its map."""
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1100, "height": 600})
        page.goto(url)
        height = page.evaluate("document.getElementById('running').offsetTop") - 8
        clip = {"x": 0, "y": 0, "width": 1100, "height": height}
        return Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip)))


if __name__ == "__main__":
    random.seed(1)
    clock = ManualClock(datetime(2026, 1, 5, 9, tzinfo=UTC))
    with Cluster.open(":memory:", clock=clock, seed=1) as cluster:
        fill(cluster, clock)
        with Server(port=0).serving(cluster) as server:
            picture = photograph(f"{server.url}/ui?patience=10").convert("RGB")
    few_colours = picture.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    few_colours.save(Path(__file__).with_name("cluster.png"), optimize=True)
