"""Compressed models, and the sets of inducing inputs of unequal sizes that they are made of."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gaussprop
from gaussprop import CompressionWarning, GaussianProcess
from gaussprop.gp import _automatic, _inducing


def function(x):
    """A gentle output, and one that needs more points."""
    return np.column_stack([np.sin(x[:, 0] / 2), np.sin(2 * x[:, 0]) * np.cos(2 * x[:, 1])])


def data(n, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n, 2))
    return x, function(x) + noise * rng.standard_normal((n, 2))


def build(x, y, noise=0.05, **options):
    return GaussianProcess(x, y, [[3, 20], [1, 1]], 1.0, noise, **options)


def assert_within(smaller, model, x, tolerance):
    new, old = smaller.predict(x), model.predict(x)
    ratio = np.sqrt(new.variance / old.variance)
    assert np.all(np.mean((new.mean - old.mean) ** 2 / old.variance, axis=0) < tolerance**2)
    assert np.all(np.mean((ratio - 1) ** 2, axis=0) < tolerance**2)
    assert ratio.min() > 1 / (1 + 1.5 * tolerance)


FRESH = data(2000, seed=1)[0]


@pytest.mark.parametrize(("noise", "tolerance"), [(0.05, 0.1), (0.05, 0.01), (1e-4, 0.1)])
def test_the_tolerance_holds_at_new_points_with_far_fewer_points(noise, tolerance):
    gp = build(*data(400, noise), noise)
    smaller = gp.compress(tolerance)
    assert_within(smaller, gp, FRESH, tolerance)
    gentle, rough = smaller.points_per_output
    assert 3 * gentle < rough < 150
    for spread in 1e-4, 0.3:
        new, old = (model.propagate(FRESH[:50], spread * np.eye(2)) for model in (smaller, gp))
        variances = [np.einsum("nee->ne", each.cov) for each in (new, old)]
        np.testing.assert_allclose(*variances, rtol=3 * tolerance)


@pytest.mark.parametrize("approximation", ["variational", "fitc"])
def test_a_sparse_model_keeps_some_of_its_own_points(approximation):
    x, y = data(500)
    gp = build(x, y, inducing_inputs=x[:120], approximation=approximation)
    smaller = gp.compress(0.1)
    assert_within(smaller, gp, FRESH, 0.1)
    assert smaller.approximation == approximation
    assert max(smaller.points_per_output) < 90
    assert np.isin(smaller.inducing_inputs, x[:120]).all()


def test_all_else_is_kept_through_compressing_and_saving(tmp_path):
    x, y = data(200)
    extra = np.zeros_like(y)
    y[7, 1], extra[7, 1] = 1e3, 1e20
    tables = pd.DataFrame(x, columns=["a", "b"]), pd.DataFrame(y, columns=["c", "d"])
    gp = build(*tables, prior_mean=[0.3, -0.2], extra_noise_var=extra)
    smaller = gp.compress()
    assert_within(smaller, gp, FRESH, 0.1)
    smaller.save(tmp_path / "smaller")
    for copy in gaussprop.load(tmp_path / "smaller"), pickle.loads(pickle.dumps(smaller)):
        for name in "input_names", "output_names", "noise_std", "prior_mean", "outliers", "targets":
            np.testing.assert_array_equal(getattr(copy, name), getattr(gp, name))
        assert repr(copy).endswith(f"inducing={smaller.points_per_output}, variational)")
        np.testing.assert_array_equal(copy.predict(x), smaller.predict(x))


def test_units_and_offsets_do_not_change_the_size():
    x, y = data(200)
    gp, units = build(x, y), np.array([1e-6, 1e5])
    other = GaussianProcess((x + 1e4) * units, 1e3 * y, gp.lengthscales * units, 1e3, 50.0)
    sizes = [model.compress().points_per_output for model in (gp, other)]
    np.testing.assert_allclose(*sizes, atol=2)


@pytest.mark.parametrize("n", [1, 6])
def test_a_model_that_needs_all_its_points_comes_back_with_a_warning(n):
    gp = GaussianProcess(5.0 * np.arange(n), np.ones(n), 1.0, 1.0, 0.01)
    with pytest.warns(CompressionWarning, match="no smaller model"):
        assert gp.compress(0.1) is gp


@pytest.mark.parametrize("tolerance", [0, -1, np.nan, np.inf, [0.1, 0.2], "small"])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises((ValueError, TypeError), match="tolerance"):
        build(*data(10)).compress(tolerance)


def test_elimination_drops_what_a_search_of_every_point_would():
    x, y = data(60)
    rows, checks = _inducing.Rows(x, y[:, 1], np.full(60, 0.01)), FRESH[:40]
    variance, weight, noise = np.linspace(0.01, 0.03, 40), 0.1, 1e-8
    both, shares = np.vstack([checks, x]), np.r_[1 / (40 * variance), 1 / (60 * rows.noise)]

    def posterior(kept):
        prior = _inducing.correlations(x[kept], x[kept]) + noise * np.eye(len(kept))
        of_rows, of_checks = (_inducing.correlations(x[kept], each) for each in (x, both))
        beta = np.linalg.solve(0.01 * prior + of_rows @ of_rows.T, of_rows @ rows.y)
        return beta @ of_checks, 1 - np.sum(of_checks * np.linalg.solve(prior, of_checks), 0)

    def loss(kept):
        mean, unexplained = posterior(kept)
        return ((mean - whole) ** 2 + weight * unexplained) @ shares

    kept = list(range(14))
    whole = posterior(kept)[0]
    order = _inducing.Elimination(rows, x[kept], noise, checks, variance, weight, lambda: 1).order()
    for dropped in order[:0:-1]:
        assert dropped == min(kept, key=lambda j: loss([k for k in kept if k != j]))
        kept.remove(dropped)


def unequal(counts, D=2):
    """A model whose outputs have these numbers of points, and each output as a model of its own."""
    rng, E = np.random.default_rng(0), len(counts)
    x = rng.standard_normal((100, D))
    y, scales = np.sin(x @ rng.standard_normal((D, E))), rng.uniform(1, 2, (E, D))
    sets = [rng.standard_normal((m, D)) for m in counts]
    padded = [np.pad(own, ((0, max(counts) - len(own)), (0, 0)), "edge") for own in sets]
    # Points that are too far away to matter give the same posterior, with equal counts.
    distant = [
        np.vstack([own, 1e3 * np.cumsum(np.ones((max(counts) - len(own), D)), 0)]) for own in sets
    ]
    return [
        GaussianProcess(x, y, scales, 1.0, 0.1, inducing_inputs=points, inducing_noise_var=1e-3)
        for points in (padded, distant)
    ]


@pytest.mark.parametrize("counts", [(1, 20, 43), (43, 9, 16), (30, 400)])
@pytest.mark.parametrize("spread", [0, 1e-4, 0.5, 1e3])
def test_repeats_of_an_outputs_last_point_do_not_count(counts, spread):
    gp, reference = unequal(counts)
    assert gp.points_per_output == counts
    for call in (
        lambda model: model.propagate(FRESH[:3], spread * np.eye(2)),
        lambda model: model.jacobians(FRESH[0], spread * np.eye(2))[1:],
        lambda model: model.predict_jacobians(FRESH[0]),
        lambda model: model.predict_jacobians(FRESH[:9]),
    ):
        for found, expected in zip(call(gp), call(reference), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


def test_unequal_sets_roll_out_sample_and_adapt():
    models = [gaussprop.Dynamics(gp) for gp in unequal((5, 21), D=3)]
    start = np.array([0.1, 0.2]), 0.01 * np.eye(2), np.full((6, 1), 0.3)
    found, expected = (gaussprop.rollout(model, *start) for model in models)
    np.testing.assert_allclose(found.covs, expected.covs, rtol=1e-7)
    paths = gaussprop.sample_rollouts(models[0], *start[:2], start[2][:1], particles=2000)
    np.testing.assert_allclose(paths[:, 1].var(axis=0), np.diag(found.covs[1]), rtol=0.15)
    online = [gaussprop.OnlineDynamics(model) for model in models]
    for each in online:
        assert each.observe(start[0], [0.3], found.means[1] + 0.05) == "learned"
    np.testing.assert_allclose(*(each.predict([0.1, 0.2, 0.3]) for each in online), rtol=1e-3)


def pendulum(steps=200):
    rng = np.random.default_rng(0)
    controls, states = rng.uniform(-3, 3, (steps, 1)), [np.zeros(2)]
    for (torque,) in controls:
        angle, speed = states[-1]
        change = 0.2 * np.array([speed, torque - 3 * np.sin(angle) - speed])
        states.append(states[-1] + change + 0.01 * rng.standard_normal(2))
    return np.array(states), controls


def test_a_dynamics_keeps_all_but_its_process():
    x, y = data(200)
    model = gaussprop.Dynamics(
        build(x, y),
        known=gaussprop.pieces.Linear(np.arange(12.0).reshape(3, 4)),
        dt=0.1,
        features=[3, 1],
        outputs=[2, 0],
        linear=[[1, 2], [3, 4]],
        noise_std=[0.01, 0.02, 0.1],
        noise_correlation=0.5 + 0.5 * np.eye(3),
        measurement_std=0.3,
    ).with_names(["a", "b", "c", "u"], ["a", "b", "c"])
    smaller = model.compress(0.1)
    assert type(smaller) is gaussprop.Dynamics
    assert max(smaller.gp.points_per_output) < 100
    assert_within(smaller, model, FRESH[:, [0, 1, 1, 0]], 0.1)
    kept = "dt features outputs linear noise_std noise_correlation measurement_std input_names"
    for name in kept.split():
        np.testing.assert_array_equal(getattr(smaller, name), getattr(model, name))
    with pytest.raises(TypeError, match="only a GaussianProcess"):
        gaussprop.Dynamics(model.known).compress()


def test_auto_is_an_exact_fit_compressed():
    x, y = data(120)
    found = gaussprop.fit_gp(x, y, n_inducing="auto", restarts=0)
    expected = gaussprop.fit_gp(x, y, restarts=0).compress(0.1)
    np.testing.assert_array_equal(found.inducing_inputs, expected.inducing_inputs)
    with pytest.raises(ValueError, match="an integer or 'auto'"):
        gaussprop.fit_gp(x, y, n_inducing="all")

    log = pendulum()
    found = gaussprop.fit_dynamics(*log, angles=[0], n_inducing="auto", restarts=0)
    expected = gaussprop.fit_dynamics(*log, angles=[0], restarts=0).compress(0.1)
    np.testing.assert_array_equal(found.gp.inducing_inputs, expected.gp.inducing_inputs)
    assert found.angles == expected.angles == (0,)


def test_auto_on_too_many_rows_for_an_exact_fit_predicts_as_one(monkeypatch):
    monkeypatch.setattr(_automatic, "MOST_EXACT_ROWS", 150)
    monkeypatch.setattr(_inducing, "BLOCK_ROWS", 200)
    x, y = data(500)
    y[3, 0] = 50
    gp = gaussprop.fit_gp(x, y, n_inducing="auto", restarts=0)
    assert gp.outliers[3, 0]
    assert max(gp.points_per_output) < 100
    kernel = gp.lengthscales, gp.signal_std, gp.noise_std
    exact = GaussianProcess(
        x, y, *kernel, prior_mean=gp.prior_mean, extra_noise_var=gp.extra_noise_var
    )
    assert_within(gp, exact, FRESH, 0.1)
    np.testing.assert_allclose(gp.noise_std, 0.05, rtol=0.1)
