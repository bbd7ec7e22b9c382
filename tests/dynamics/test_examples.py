import re

import numpy as np


def test_the_cart_pole_is_swung_up_and_balanced(run_python, tmp_path):
    table, plot = tmp_path / "trial.csv", tmp_path / "trial.png"
    printed = run_python("examples/cartpole.py", "--seed", 10, "--save", table, "--plot", plot)
    assert float(re.search(r"Success after (\S+) s", printed)[1]) <= 32
    assert table.read_text().startswith("time,position,angle\n")
    time, position, angle = np.loadtxt(table, delimiter=",", skiprows=1).T
    miss = np.hypot(position + 0.5 * np.sin(angle), 0.5 + 0.5 * np.cos(angle))
    assert time[-1] == 4
    assert miss[0] > 0.9
    assert miss[time >= 3].max() < 0.1
    assert plot.stat().st_size > 0


def test_the_held_out_double_pendulum_beats_least_squares_inside_its_bands(run_python, recordings):
    printed = run_python(
        "examples/pendulum_rollouts.py", recordings, "--particles", 100, "--runs", 4
    )
    ratio, overall = re.search(r"^all +\S+ +\S+ +(\S+) +(\S+)%", printed, re.M).groups()
    assert float(ratio) <= 0.85
    assert float(overall) >= 90
    assert float(re.search(r"^particles +10 +\S+ +\S+ +\S+ +(\S+)%", printed, re.M)[1]) >= 90


def test_the_filter_beats_finite_differences_on_each_pendulum_log(run_python, recordings):
    printed = run_python("examples/pendulum_filter.py", recordings)
    backward, filtered, central, smoothed = np.loadtxt(
        printed.splitlines()[-3:], usecols=range(1, 5)
    ).T
    assert np.all(filtered < backward)
    assert np.all(smoothed < central)
