import re

import pytest


def test_both_tasks_are_solved_after_one_random_episode(run_python):
    pytest.importorskip("gymnasium")
    printed = run_python("examples/gymnasium_control.py", "--seed", 0)
    episodes = re.findall(r"(\w+)-v\d, episode (\d): \d+ steps, return (\S+), (.+)", printed)
    assert [(name, number, outcome) for name, number, _, outcome in episodes] == [
        ("Pendulum", "1", "not solved"),
        ("Pendulum", "2", "solved"),
        ("MountainCarContinuous", "1", "not solved"),
        ("MountainCarContinuous", "2", "solved"),
    ]
    # A pendulum that stays down earns about -1500.
    assert float(episodes[1][2]) > -400
    assert float(episodes[3][2]) >= 90
