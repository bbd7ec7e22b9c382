import json
from pathlib import Path

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import gaussprop
from gaussprop import GaussianProcess
from reference import gp as reference
from reference.gp_problems import errors, problem, queries

CASES = sorted((Path(__file__).parents[1] / "cases").glob("gp_*.npz"))
ARGUMENTS = ("inputs", "targets", "lengthscales", "signal_std", "noise_std")

MEASURE = """
import hashlib, json, sys
import numpy as np
import gaussprop
sys.path.insert(0, "tests")
from reference.gp_problems import errors, problem, queries

report, digest = {}, hashlib.sha256()
for path in sys.argv[1:]:
    case = np.load(path)
    gp = gaussprop.GaussianProcess(*(case[key] for key in %r))
    moments = gp.propagate(case["mean"], case["cov"], noise=False)
    truth = case["true_mean"], case["true_cov"], case["true_cross_cov"]
    report[path] = list(errors(moments, truth, case["cov"], gp.signal_std) / case["tolerance"])
    for array in moments:
        digest.update(array.tobytes())

# Large enough for threads to share one call, by pairs and by rows.
for size in (130, 3, 5), (600, 4, 1):
    gp = gaussprop.GaussianProcess(*problem(*size)[:1], np.ones(size[::2]), 1.5, 1.0, 0.1)
    for mean, cov in zip(*queries(gp.inputs, [1e-4, 1e-2, 1.0])):
        moments, jacobians = gp.propagate(mean, cov), gp.jacobians(mean, cov)
        for array in (*moments, *jacobians[1:], *gp.predict(gp.inputs)):
            digest.update(array.tobytes())
print(json.dumps([report, digest.hexdigest(), gaussprop.get_config()]))
""".replace("%r", repr(ARGUMENTS))


def measure(run_python, cases, isa, threads):
    return json.loads(
        run_python(
            "-c",
            MEASURE,
            *cases,
            GAUSSPROP_ISA=isa,
            OMP_NUM_THREADS=str(threads),
            OPENBLAS_NUM_THREADS="1",
        )
    )


@pytest.mark.parametrize("isa", gaussprop.get_config()["available_instruction_sets"])
def test_known_answers_hold_on_each_instruction_set_and_thread_count(run_python, isa):
    report, digest, config = measure(run_python, CASES, isa, threads=1)
    assert (config["instruction_set"], config["threads"]) == (isa, 1)
    assert len(report) == 14
    assert {name: share for name, share in report.items() if not np.max(share) <= 1} == {}
    assert measure(run_python, CASES, isa, threads=2)[1] == digest


@pytest.mark.parametrize("isa", gaussprop.get_config()["available_instruction_sets"])
def test_known_answers_hold_on_the_double_pendulum(run_python, recordings, isa):
    case = recordings.parent / "cases" / "gp_double_pendulum.npz"
    if not case.exists():
        pytest.skip("the double pendulum's known answers are not beside the recordings")
    assert np.max(measure(run_python, [case], isa, threads=2)[0][str(case)]) <= 1


@given(
    n=st.integers(1, 70),
    D=st.integers(1, 9),
    E=st.integers(1, 4),
    log_share=st.floats(-8, 3),
    seed=st.integers(0, 10_000),
)
def test_moments_match_the_textbook_formulas(n, D, E, log_share, seed):
    arguments = problem(n, D, E, snr=5.0, seed=seed)
    (mean,), (cov,) = queries(arguments[0], [10**log_share], seed)
    moments = GaussianProcess(*arguments).propagate(mean, cov, noise=False)
    truth = reference.moments(reference.exact_posterior(*arguments), mean, cov)
    assert np.all(errors(moments, truth, cov, arguments[3]) < [1e-11, 1e-9])


@pytest.mark.parametrize("size", [(400, 3, 1), (777, 2, 2)])
def test_a_pair_split_by_rows_matches_the_textbook_formulas(size):
    arguments = problem(*size, snr=2.0)
    outputs = reference.exact_posterior(*arguments)
    for mean, cov in zip(*queries(arguments[0], [1e-3, 1.0]), strict=True):
        moments = GaussianProcess(*arguments).propagate(mean, cov, noise=False)
        truth = reference.moments(outputs, mean, cov)
        assert np.all(errors(moments, truth, cov, arguments[3]) < [1e-11, 1e-8])


def exact_variance(x, y, noise_std, m, s):
    """For one input and unit scales, in 60 digits."""
    with mpmath.workdps(60):
        x, m, s = [mpmath.mpf(a) for a in x], mpmath.mpf(m), mpmath.mpf(s)
        A = mpmath.matrix([[mpmath.exp(-((a - b) ** 2) / 2) for a in x] for b in x])
        W = (A + mpmath.mpf(noise_std) ** 2 * mpmath.eye(len(x))) ** -1
        beta = W * mpmath.matrix(list(y))
        q = [mpmath.exp(-((a - m) ** 2) / (2 + 2 * s)) / mpmath.sqrt(1 + s) for a in x]
        second = sum(
            (beta[i] * beta[j] - W[i, j])
            * mpmath.exp(-((a - b) ** 2) / 4 - ((a + b) / 2 - m) ** 2 / (1 + 2 * s))
            for i, a in enumerate(x)
            for j, b in enumerate(x)
        )
        return float(1 + second / mpmath.sqrt(1 + 2 * s) - mpmath.fdot(beta, q) ** 2)


@pytest.mark.parametrize(
    ("span", "m", "s"),
    [(60, 0, 1), (60, 3, 400), (1e4, 0, 1e8), (6, 1e9, 1e18), (6, 40, 2), (6, 0, 1e-30)],
)
def test_variance_is_right_where_the_input_spans_many_length_scales(span, m, s):
    x = np.linspace(-span / 2, span / 2, 21)
    gp = GaussianProcess(x, np.sin(x), 1.0, 1.0, 0.01)
    variance = gp.propagate([m], [[s]], noise=False).cov.item()
    assert variance == pytest.approx(exact_variance(x, np.sin(x), 0.01, m, s), rel=1e-10)


def test_outputs_covary_rightly_where_the_input_spans_many_length_scales():
    inputs, targets, lengthscales, *scales = problem(60, 2, 3, snr=5.0)
    arguments = inputs, targets, lengthscales * [[0.02], [0.05], [1.0]], *scales
    (mean,), (cov,) = queries(inputs, [1.0])
    moments = GaussianProcess(*arguments).propagate(mean, cov, noise=False)
    truth = reference.moments(reference.exact_posterior(*arguments), mean, cov)
    assert np.all(errors(moments, truth, cov, scales[0]) < [1e-11, 1e-9])


def test_monte_carlo_agrees():
    gp = GaussianProcess(*problem(40, 3, 2), prior_mean=[0.5, -1.0])
    (mean,), (cov,) = queries(gp.inputs, [0.5])
    rng, draws = np.random.default_rng(1), 400_000
    x = rng.multivariate_normal(mean, cov, draws)
    centre, variance = gp.predict(x)
    y = centre + np.sqrt(variance) * rng.standard_normal(centre.shape)
    moments = gp.propagate(mean, cov)
    gaps = y - moments.mean
    products = gaps[:, :, None] * gaps[:, None], (x - mean)[:, :, None] * gaps[:, None]
    for samples, exact in zip((y, *products), moments, strict=True):
        assert np.all(np.abs(samples.mean(0) - exact) < 4.5 * samples.std(0) / np.sqrt(draws))


@pytest.mark.parametrize("points", [1, 8, 9, 33, 200])
def test_predictions_match_the_textbook_formulas(points):
    arguments = problem(45, 3, 2)
    x = np.random.default_rng(0).standard_normal((points, 3))
    mean, variance = reference.predict(reference.exact_posterior(*arguments), x)
    gp = GaussianProcess(*arguments)
    np.testing.assert_allclose(gp.predict(x).mean, mean, atol=1e-11)
    np.testing.assert_allclose(gp.predict(x, noise=False).variance, variance, atol=1e-11)
    np.testing.assert_allclose(gp.predict(x).variance, variance + gp.noise_std**2, atol=1e-11)


@pytest.mark.parametrize("size", [(45, 3, 2), (801, 3, 1)])
def test_a_lone_prediction_matches_that_in_a_batch_on_any_number_of_threads(size):
    gp = GaussianProcess(*problem(*size))
    x = np.random.default_rng(0).standard_normal((2, 3))
    alone, batch = gp.predict_jacobians(x[0]), gp.predict_jacobians(x)
    for own, both in zip(alone, batch, strict=True):
        np.testing.assert_allclose(own, both[0], rtol=0, atol=1e-11)
    for threads in 1, 3:
        with threadpool_limits(threads):
            np.testing.assert_array_equal(gp.predict(x[0]), alone[:2])


@pytest.mark.parametrize("n", [1, 17, 150])
def test_log_likelihood_matches_the_textbook_formula(n):
    inputs, targets, *scales = problem(n, 3, 2)
    gp = GaussianProcess(inputs, targets + 7, *scales, prior_mean=7)
    expected = reference.log_likelihood(inputs, targets, *scales)
    np.testing.assert_allclose(gp.log_likelihood, expected, rtol=1e-10)


def test_extra_noise_enters_the_fit_but_not_the_prediction():
    arguments = problem(30, 2, 2, snr=10.0)
    extra = np.random.default_rng(0).uniform(0, 0.3, (30, 2))
    (mean,), (cov,) = queries(arguments[0], [0.1])
    truth = reference.moments(reference.exact_posterior(*arguments, extra), mean, cov)
    moments = GaussianProcess(*arguments, extra_noise_var=extra).propagate(mean, cov)
    np.testing.assert_allclose(moments.cov, truth[1] + np.diag(arguments[4] ** 2), atol=1e-11)
