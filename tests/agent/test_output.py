"""Output: its bounds on disk, and reading it through the agent."""

import random
import shutil

import pytest

from steppe.agent.logs import read_chunk
from steppe.agent.supervisor.output import LogWriter, log_files
from steppe.structs import Conflict, InvalidInput, NotFound, nodes_from_entries
from steppe.structs.agents import LogAnswer, LogChunk, LogRequest
from support.agents import NODE, job, task


def test_a_follower_gets_each_piece_as_it_comes_and_then_the_end(rig):
    alloc = rig.submit(job(task("mkfifo in; echo one; cat in; cat in")))
    assert rig.first_line(alloc) == "one"
    assert rig.is_quiet(alloc, offset=4)
    assert rig.output(alloc, offset=4) == ""
    (rig.home(alloc) / "in").write_text("two\n")
    assert rig.cluster.read_log(alloc.id, "main", offset=4, follow=True) == LogChunk(
        b"two\n", 8, False
    )
    rig.cluster.stop_job("work")
    assert rig.cluster.read_log(alloc.id, "main", offset=8, follow=True) == LogChunk(b"", 8, True)


def test_a_flood_is_bounded_and_its_end_is_kept(rig):
    logs = {"LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": 1}}
    alloc = rig.run(job(task("yes | head -c 20000000; echo last", extra=logs)))
    assert sum(each.stat().st_size for each in rig.home(alloc, "logs").iterdir()) <= 2 << 20
    assert rig.cluster.read_log(alloc.id, "main", tail=2) == LogChunk(
        b"y\nlast\n", 20_000_005, True
    )


def test_disabled_output_is_not_kept(rig):
    alloc = rig.run(job(task("echo hi", extra={"LogConfig": {"Disabled": True}})))
    assert (alloc.client_status, rig.output(alloc)) == ("complete", "")


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_reads_as_the_end_of_all_that_was_written(tmp_path, seed):
    draw, stem, whole = random.Random(seed), f"{tmp_path}/logs/t.stdout", b""
    owner = tmp_path.stat().st_uid, tmp_path.stat().st_gid
    for _ in range(3):  # each restart has its own writer, and may have other bounds
        writer = LogWriter(stem, 3, draw.randint(5, 20), owner)
        for _ in range(draw.randint(1, 5)):
            writer.write(data := bytes(draw.choices(b"ab\n", k=draw.randint(1, 15))))
            whole += data
        writer.close()
    first, *rest = log_files(stem)
    assert len(rest) < 3

    def read(**options):
        chunk = read_chunk(stem, LogRequest(alloc_id="a", task="t", **options), True)
        assert (chunk.offset, chunk.ended) == (len(whole), True)
        return chunk.data

    for number in range(len(whole) + 2):
        assert read(offset=number) == whole[max(first, number) :]
        assert read(offset=number, from_end=True) == whole[max(first, len(whole) - number) :]
        assert read(tail=number + 1) == b"".join(whole[first:].splitlines(True)[-number - 1 :])


def test_what_cannot_be_read_says_why(rig):
    alloc = rig.run(job(task("echo hi")))
    with pytest.raises(NotFound, match='has no task "other"'):
        rig.output(alloc, "other")
    with pytest.raises(InvalidInput, match="offset"):
        rig.output(alloc, offset=-1)
    rig.stop()
    shutil.rmtree(rig.home(alloc).parent)
    with pytest.raises(NotFound, match="has deleted the output"):
        rig.start().output(alloc)
    rig.stop()
    rig.cluster.set_node_status("a", "down")
    with pytest.raises(Conflict, match="is down"):
        rig.output(alloc)
    rig.cluster.register_nodes(nodes_from_entries([NODE]))
    with pytest.raises(Conflict, match="has no agent"):
        rig.output(alloc)


def test_only_the_node_that_was_asked_can_answer(rig):
    alloc = rig.run(job(task("true")))
    rig.stop()
    rig.cluster.register_nodes(nodes_from_entries([NODE | {"name": "b"}]))
    answer = LogAnswer(
        LogRequest(alloc_id=alloc.id, task="main", follow=True), LogChunk(b"x", 1, True)
    )
    assert rig.is_quiet(alloc)
    rig.cluster.answer_logs("b", [answer])
    assert rig.is_quiet(alloc)
    rig.cluster.answer_logs("a", [answer])
    assert rig.output(alloc, follow=True) == "x"


def test_output_that_cannot_be_read_does_not_stop_the_agent(rig, caplog):
    alloc = rig.run(job(task("touch ../logs")))
    with pytest.raises(NotFound):
        rig.output(alloc)
    assert "Not a directory" in caplog.text
    assert rig.output(rig.run(job(task("echo hi"), id="next"))) == "hi\n"
