"""What is throttled or held starts no node."""

from support.capacity import array, group, job, shape


def test_nodes_start_only_for_what_may_run_at_once(cloud):
    cloud.has(array("cloud", shape("one", 1)))
    cloud.run(job("tune", group(count=50, cpu=900, max_concurrent=2)))
    cloud.cluster.hold_job("tune")
    cloud.cluster.settle()
    assert cloud.starts() == []
    cloud.cluster.release_job("tune")
    cloud.cluster.settle()
    assert len(cloud.starts()) == 2
    cloud.boot()
    assert (len(cloud.running("tune")), cloud.starts()) == (2, [])
