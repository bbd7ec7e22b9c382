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


def test_bands_cover_the_held_out_double_pendulum(run_python, recordings):
    printed = run_python("examples/pendulum_rollouts.py", recordings, "--particles", 200)
    rows = re.findall(r"^(\w+) +10 +\S+ +\S+ +(\S+) +(\S+)%", printed.split("fit_dyn")[1], re.M)
    loss, coverage = ({row[0]: float(row[k]) for row in rows} for k in (1, 2))
    assert loss["persistent"] < loss["independent"]
    assert coverage["persistent"] >= 80
    assert coverage["particles"] >= 85


def test_the_filter_beats_finite_differences_on_each_pendulum_log(run_python, recordings):
    printed = run_python("examples/pendulum_filter.py", recordings)
    backward, filtered, central, smoothed = np.loadtxt(
        printed.splitlines()[-3:], usecols=range(1, 5)
    ).T
    assert np.all(filtered < backward)
    assert np.all(smoothed < central)
