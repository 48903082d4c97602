"""The node that an agent registers, its accounts, and its disk."""

import os
import pwd
from datetime import timedelta

import pytest
from attrs import evolve

from steppe.agent import Agent, agent
from steppe.agent.supervisor import disk
from steppe.control import ActingCluster
from steppe.devices import DiscoveryError
from steppe.structs import Actor, InvalidInput, PermissionDenied, RestartPolicy
from steppe.structs.access import ANONYMOUS
from support.agents import FOR_EVER, NODE, job, task, until

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can take another account")


def user(rig, name):
    return ActingCluster(rig.cluster, Actor(role="user", user=name, namespaces=["default"]))


def test_the_node_file_overrides_what_is_discovered(idle):
    node = idle.start(node={"attributes": {"rack": "r1"}, "max_allocs": 3}).cluster.node("a")
    assert (node.cpu, node.max_allocs, [*node.drivers]) == (10_000, 3, ["raw_exec"])
    assert (node.attributes["rack"], node.attributes["kernel.name"]) == ("r1", "linux")
    assert node.heartbeat_ttl == timedelta(seconds=30)


@pytest.mark.parametrize(
    "wrong", [{"simulated": True}, {"drivers": ["docker"]}, {"name": "{i}", "count": 2}]
)
def test_a_node_that_no_agent_can_serve_is_refused(cluster, folder, wrong):
    with pytest.raises(InvalidInput, match=[*wrong][-1]):
        Agent(cluster, folder, node=NODE | wrong)


def test_a_job_that_needs_what_it_lacks_is_not_placed(rig):
    rig.cluster.submit(
        job(task("true", extra={"Templates": [{"DestPath": "x", "EmbeddedTmpl": "y"}]}))
    )
    assert "template" in str(rig.cluster.explain("work"))
    assert not rig.allocs()


def test_rescans_follow_the_cards_but_keep_one_that_an_operator_has_disabled(idle, monkeypatch):
    monkeypatch.setattr(agent, "_ROUND", 0.05)
    found = {"vendor": "nvidia", "type": "gpu", "name": "T4", "ids": ["GPU-a", "GPU-b"]}
    scans = [found | {"unhealthy": {"GPU-b": "too hot"}}]

    def scan():
        if isinstance(scans[-1], Exception):
            raise scans[-1]
        return {"devices": [scans[-1]]}

    def reasons():
        return [each.reason for each in rig.cluster.node("a").devices[0].instances]

    rig = idle.start(scan=scan)
    assert reasons() == ["", "agent: too hot"]
    (group,) = (node := rig.cluster.node("a")).devices
    cards = [evolve(group.instances[0], healthy=False, reason="bad memory"), group.instances[1]]
    rig.cluster.register_nodes([evolve(node, devices=[evolve(group, instances=cards)])])
    scans.append(DiscoveryError("no driver"))
    until(lambda: reasons() == ["bad memory", "agent: no driver"])
    scans.append(found)
    until(lambda: reasons() == ["bad memory", ""])


def test_it_works_only_for_a_server_that_asks_for_a_token(cluster, folder):
    with pytest.raises(PermissionDenied, match="asks for a token"):
        Agent(ActingCluster(cluster, ANONYMOUS), folder, node=NODE).run()
    assert not cluster.nodes()


def test_an_agents_token_is_enough(idle):
    rig = idle.start(ActingCluster(idle.cluster, idle.cluster.create_token("agent").token.actor))
    assert rig.output(rig.run(job(task("echo hi")))) == "hi\n"


@as_root
def test_a_task_runs_as_its_user_who_cannot_read_anothers_folder(rig):
    script = "echo mine > file; echo $(id -un) $(id -G) $HOME > /dev/stdout"
    script += "; grep ^[UG]id /proc/$$/status"
    first, account = rig.run(job(task(script)), user(rig, "daemon")), pwd.getpwnam("daemon")
    name, uids, gids = rig.output(first).splitlines()
    assert name == f"daemon {account.pw_gid} {account.pw_dir}"
    assert ({*uids.split()[1:]}, {*gids.split()[1:]}) == (
        {f"{account.pw_uid}"},
        {f"{account.pw_gid}"},
    )
    paths = ("main/file", "logs/main.stdout.0", "record")
    script = "; ".join(f"cat {rig.home(first, each)}" for each in paths) + "; touch ../new"
    second = rig.run(job(task(script), id="other"), user(rig, "nobody"))
    assert rig.output(second, stderr=True).count("Permission denied") == 4
    assert rig.output(rig.run(job(task("id -u"), id="own"))) == "0\n"


@as_root
def test_root_follows_no_link_that_a_task_has_made(rig, folder):
    """Its second attempt would be written to, or enter, what only root may."""
    (folder / "private").mkdir(0o700)
    swap = f"rmdir local; ln -s {folder}/private local; exit 1"
    config = {"command": "sh", "args": ["-c", f"cd ..; {swap}"], "work_dir": "local"}
    again = RestartPolicy(attempts=1, delay=timedelta(0))
    alloc = rig.run(job(task("", config=config, restart=again)), user(rig, "nobody"))
    assert 'cannot work in "local": Permission denied' in alloc.task_states["main"].message


@as_root
def test_a_user_with_no_account_is_told_so(rig):
    alloc = rig.run(job(task("true")), user(rig, "no-such-user"))
    assert alloc.task_states["main"].message == 'this node has no account "no-such-user"'


@pytest.mark.parametrize("any_user", [False, True])
def test_an_agent_that_is_not_root_takes_only_its_own_users_jobs(idle, monkeypatch, any_user):
    monkeypatch.setattr("steppe.agent.node.is_root", lambda: False)
    monkeypatch.setattr("steppe.agent.orders.is_root", lambda: False)
    rig = idle.start(any_user=any_user)
    if any_user:
        assert rig.output(rig.run(job(task("id -u")), user(rig, "ann"))) == f"{os.geteuid()}\n"
    else:
        user(rig, "ann").submit(job(task("true")))
        assert rig.run(job(task("true"), id="own")).client_status == "complete"
        assert not rig.allocs()


def test_old_folders_are_deleted_by_age_and_by_free_disk(rig, folder, monkeypatch):
    (folder / "kept").mkdir()
    script = f"ln -s {folder}/kept link; mkdir -p a/b; test $NOMAD_JOB_ID = j2 || chmod 0 a"
    old, newer, newest = (rig.run(job(task(script), id=f"j{n}")) for n in range(3))
    live = rig.running(rig.submit(job(task(FOR_EVER))))
    for alloc, hours in ((old, 80), (live, 80), (newer, 2), (newest, 1)):
        os.utime(
            path := rig.home(alloc, "record"), (then := path.stat().st_mtime - hours * 3600, then)
        )
    rig.stop()
    rig.start()
    until(lambda: not rig.home(old).parent.exists())
    assert rig.home(newer).exists()
    rig.stop()
    monkeypatch.setattr(disk, "is_short", lambda *_: rig.home(newer).parent.exists())
    rig.start()
    until(lambda: not rig.home(newer).parent.exists())
    assert all(each.exists() for each in (rig.home(newest), rig.home(live), folder / "kept"))
