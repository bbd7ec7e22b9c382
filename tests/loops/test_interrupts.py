import pytest

# Each call would take minutes.
SCRIPT = """
import os, signal, threading
import numpy as np
import gaussprop as g

x = np.random.default_rng(0).normal(size=(600, 3))
gp = g.GaussianProcess(x, -0.1 * x[:, :2], 0.5, 1.0, 0.1)
start, u = (np.zeros(2), np.eye(2)), np.zeros((500_000, 1))
cost, sensor = g.pieces.QuadraticCost([0, 0]), g.Linear([1, 0], noise_std=1)
expected = g.rollout(gp, *start, u[:3]).covs
for call in [
    lambda: g.rollout(gp, *start, u),
    lambda: g.rollout(gp, *start, u.reshape(2, -1, 1), model_error="independent"),
    lambda: g.rollout(gp, *start, u.reshape(-1, 1, 1)),
    lambda: g.sample_rollouts(gp, *start, u, particles=16),
    lambda: g.expected_cost(gp, cost, *start, u[:200_000]),
    lambda: g.smooth_states(gp, sensor, *start, np.nan * u, u),
    lambda: g.Dynamics(gp).propagate(np.zeros((500_000, 3)), np.eye(3)),
]:
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    # Python hears the signal in the end anyway, so a call that ignores it must not get that far.
    signal.alarm(20)
    try:
        call()
    except KeyboardInterrupt:
        print(np.array_equal(g.rollout(gp, *start, u[:3]).covs, expected))
"""


@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_stops_each_long_loop_and_leaves_the_model_usable(run_python, threads):
    assert run_python("-c", SCRIPT, OMP_NUM_THREADS=threads).split() == ["True"] * 7
