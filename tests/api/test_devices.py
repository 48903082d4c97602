from support.http import job

ARC = {"vendor": "intel", "type": "gpu", "name": "arc", "ids": ["card0", "card1"]}


def ask(api, name, **share):
    plain = job(name)
    plain["TaskGroups"][0]["Tasks"][0]["Resources"]["Devices"] = [{"Name": "gpu"} | share]
    api.put("jobs", {"Job": plain})


def test_an_executor_is_told_what_to_hand_over(api):
    api.nodes("a", devices=[ARC | {"files": {"card0": ["/dev/dri/card0"]}}])
    ask(api, "part", Millicores=250)
    api.run("plain")
    part, plain = api.get("node/a/allocations")
    handed = {
        "Files": ["/dev/dri/card0"],
        "Mounts": None,
        "CDINames": ["intel.cdi.k8s.io/gpu=card0"],
        "Env": {"GPU_PORTION": "0.25"},
    }
    hidden = dict.fromkeys(handed) | {"Env": {"ZE_AFFINITY_MASK": "9999"}}
    assert (part["Handover"], plain["Handover"]) == ({"t": handed}, {"t": hidden})
    assert api.get(f"allocation/{part['ID']}") == part
    found = api.get("allocations", filter="Handover.t.CDINames is not nil")
    assert [each["ID"] for each in found] == [part["ID"]]


def test_metrics_count_cards_on_nodes_that_are_up(api):
    api.nodes("a", devices=[ARC | {"unhealthy": {"card1": "hot"}}])
    ask(api, "part", Millicores=250)
    api.nodes("b", "c", devices=[ARC | {"shares": 2}])
    api.put("node/c/status", {"Status": "down"})
    names = ("capacity", "unhealthy", "booked")
    found = [api.metric(f'steppe_device_{each}{{device="intel/gpu/arc"}}') for each in names]
    assert found == [3, 1, 0.25]
    card = api.get("node/a")["NodeResources"]["Devices"][0]["Instances"][1]
    assert (card["Healthy"], card["HealthDescription"]) == (False, "hot")


def test_a_card_is_disabled_and_enabled(api):
    api.nodes("a", devices=[ARC])
    for disabled, said in [(True, (False, "disabled: fan")), (False, (True, ""))]:
        api.put("node/a/device", {"Card": "card1", "Disabled": disabled, "Message": "fan"})
        card = api.get("node/a")["NodeResources"]["Devices"][0]["Instances"][1]
        assert (card["Healthy"], card["HealthDescription"]) == said


def test_a_window_is_booked_and_called_off(api):
    api.nodes("a1", "a2", "b")
    window = {"Start": "2026-01-02T09:00:00+01:00", "Duration": 3600 * 10**9}
    booked = api.put("nodes/windows", {"Nodes": ["a*"]} | window)["Nodes"]
    assert [each["Windows"][0]["End"] for each in booked] == ["2026-01-02T09:00:00Z"] * 2
    api.put("nodes/windows/cancel", {"Nodes": ["a1"]})
    assert [each["Name"] for each in api.get("nodes") if "Windows" in each] == ["a2"]
