from agent_kills import run


def test_each_task_runs_once_though_agents_and_server_are_killed(tmp_path):
    tasks, faults = run(tmp_path, kills=3, seed=1, agents=1)
    assert tasks > 0
    assert faults == []
