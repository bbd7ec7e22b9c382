"""Both engines on simulated data."""

import numpy as np

import gaussprop


def propagate_through_a_pendulum() -> None:
    """Learn one step of a pendulum, and push an uncertain state through the model."""

    def change(state: np.ndarray) -> np.ndarray:
        angle, velocity = state.T
        gain = -0.1 * 9.81 * np.sin(angle)
        return np.column_stack([0.1 * (velocity + gain / 2), gain])

    rng = np.random.default_rng(0)
    states = rng.uniform(-3, 3, (150, 2))
    gp = gaussprop.fit_gp(states, change(states) + 0.01 * rng.standard_normal((150, 2)))

    mean, cov = np.array([1.0, 0.5]), np.diag([0.5, 0.3]) ** 2
    moments = gp.propagate(mean, cov, noise=False)
    truth = change(rng.multivariate_normal(mean, cov, 1_000_000))
    print("A pendulum's next 0.1 s, from an angle of 1.0 +- 0.5 and a velocity of 0.5 +- 0.3")
    print("  change of   learned model, exact   true system, sampled")
    for k, name in enumerate(["angle", "velocity"]):
        print(
            f"  {name:<11} {moments.mean[k]:6.3f} +- {np.sqrt(moments.cov[k, k]):.3f}"
            f"        {truth[:, k].mean():6.3f} +- {truth[:, k].std():.3f}"
        )


def decode_a_slow_signal() -> None:
    """Recover three hidden states from frames that blur the last half minute."""
    means = np.random.default_rng(0).standard_normal((3, 6))
    model = gaussprop.SwitchingModel(
        means,
        covs=np.tile(0.1 * np.eye(6), (3, 1, 1)),
        response=gaussprop.hrf(2.0),
        noise_cov=0.1 * np.eye(6),
        transition_logits=np.log(0.8 * np.eye(3) + 0.2 / 3),
    )
    run = model.simulate(300, seed=1)
    inferred = model.infer(run.y).state_probs.argmax(1)
    nearest = np.linalg.norm(run.y[:, None] - means, axis=-1).argmin(1)
    print("Three states seen through the haemodynamic response (the first 56 of 300 frames)")
    for name, states in ("true", run.states), ("inferred", inferred), ("nearest", nearest):
        picture = "".join(".o#"[state] for state in states[:56])
        print(f"  {name:<9} {picture}  {np.mean(states == run.states):4.0%} right")


if __name__ == "__main__":
    gaussprop.show_config()
    print()
    propagate_through_a_pendulum()
    print()
    decode_a_slow_signal()
