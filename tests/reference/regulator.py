"""Linear-quadratic problems, and their answer without constraints."""

import numpy as np


def random_system(rng, n_states, n_controls, radius):
    """A and B of a controllable system whose largest eigenvalue has this size."""
    A = np.eye(n_states) + 0.3 * rng.standard_normal((n_states, n_states))
    A *= radius / np.abs(np.linalg.eigvals(A)).max()
    return A, rng.standard_normal((n_states, n_controls))


def riccati(A, B, weights, horizon, start):
    """The optimal controls, gains and cost, for weights on the new state and the controls."""
    E = len(A)
    step = np.block([[A, B], [np.zeros((B.shape[1], E)), np.eye(B.shape[1])]])
    to_go, gains = np.zeros((E, E)), []
    for _ in range(horizon):
        after = weights.copy()
        after[:E, :E] += to_go
        G = step.T @ after @ step
        gains.insert(0, -np.linalg.solve(G[E:, E:], G[E:, :E]))
        to_go = G[:E, :E] + G[:E, E:] @ gains[0]
        to_go = (to_go + to_go.T) / 2
    state, controls = start, []
    for gain in gains:
        controls.append(gain @ state)
        state = A @ state + B @ controls[-1]
    return np.array(controls), np.array(gains), start @ to_go @ start
