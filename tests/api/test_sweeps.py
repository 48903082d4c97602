from support.cluster import job, live, node, run


def test_a_sweep_is_held_cancelled_retried_and_released(api, cluster):
    cluster.register_nodes([node("a", simulated=True)])
    run(cluster, job("tune", 3, type="batch", group={"max_concurrent": 1}))
    api.put("job/tune/hold")
    api.put(f"allocation/{live(cluster, 'tune')[0].id}/cancel")
    cluster.settle()
    counts = api.get("job/tune/elements")["main"]
    assert (api.get("job/tune")["Held"], counts["Waiting"], counts["Cancelled"]) == (True, 2, 1)
    assert api.put("job/tune/retry")["EvalID"]
    api.put("job/tune/release")
    cluster.settle()
    assert [(each.index, each.job.version) for each in live(cluster, "tune")] == [(0, 1)]
    api.refused("PUT", "job/other/hold", status=404)
