import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gaussprop import ConvergenceWarning, SwitchingModel
from reference.switching import MeanField, exact_posterior, random_problem

COUPLINGS = ["shared", "separate", "correlated", "full"]
every_coupling = pytest.mark.parametrize("coupling", COUPLINGS)


def draw(arguments, T, stimulus=None, seed=0):
    model = SwitchingModel(**arguments)
    return model, model.simulate(T, stimulus, seed=seed).y


def after(sweeps, model, y, stimulus):
    with pytest.warns(ConvergenceWarning, match=f"in {sweeps} sweeps"):
        return model.infer(y, stimulus, method="mean_field", max_iter=sweeps, tol=0)


def assert_fixed_point(model, y, stimulus=None):
    posterior = model.infer(y, stimulus, method="mean_field", tol=1e-11)
    assert posterior.converged
    plain = MeanField(model, y, stimulus, posterior.state_probs, posterior.activity_mean).sweep()
    assert_allclose(posterior.state_probs, plain.q, atol=1e-9, rtol=0)
    assert_allclose(posterior.activity_mean, plain.activity(), atol=1e-9, rtol=0)
    assert posterior.evidence_bound == pytest.approx(plain.bound(), rel=1e-10, abs=1e-8)
    return posterior


@every_coupling
@pytest.mark.parametrize("D", [1, 5, 8, 12, 20, 32, 37, 48, 57, 110])
def test_each_sweep_is_the_plain_update_of_each_frame_in_turn(coupling, D):
    arguments, stimulus = random_problem(12, D, 3, 4, 2, coupling=coupling, separation=D**-0.5)
    model, y = draw(arguments, 12, stimulus)
    first, second = after(1, model, y, stimulus), after(2, model, y, stimulus)
    plain = MeanField(model, y, stimulus, first.state_probs, first.activity_mean).sweep()
    assert_allclose(second.state_probs, plain.q, atol=1e-10, rtol=0)
    assert_allclose(second.activity_mean, plain.activity(), atol=1e-10, rtol=0)
    assert second.evidence_bound == pytest.approx(plain.bound(), rel=1e-11)


@every_coupling
def test_a_run_of_many_blocks_reaches_a_fixed_point_of_the_plain_updates(coupling):
    arguments, stimulus = random_problem(270, 3, 3, 5, 2, coupling=coupling)
    assert_fixed_point(*draw(arguments, 270, stimulus), stimulus)


@pytest.mark.parametrize("separation", [1.5, 3, 6])
def test_only_states_below_rounding_are_passed_over(separation):
    arguments, _ = random_problem(40, 6, 11, 4, separation=separation)
    model, y = draw(arguments, 40)
    for sweeps in (1, 2, 5):
        before, now = after(sweeps, model, y, None), after(sweeps + 1, model, y, None)
        plain = MeanField(model, y, None, before.state_probs, before.activity_mean).sweep()
        assert (now.state_probs == 0).any()
        assert_allclose(now.state_probs, plain.q, rtol=1e-8, atol=1e-17)


@given(
    sizes=st.tuples(*(st.integers(1, most) for most in (160, 10, 10, 40))),
    S=st.integers(0, 2),
    coupling=st.sampled_from(COUPLINGS),
    separation=st.sampled_from([0.1, 1, 10]),
    forbid=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_bound_never_falls(sizes, S, coupling, separation, forbid, seed):
    T, _, K, _ = sizes
    arguments, stimulus = random_problem(
        *sizes, S, coupling=coupling, separation=separation, seed=seed
    )
    if forbid:
        forbidden = np.random.default_rng(seed).random((K, K)) < 0.5
        arguments["transition_logits"][forbidden & ~np.eye(K, dtype=bool)] = -np.inf
    model, y = draw(arguments, T, stimulus, seed)
    posteriors = [after(sweeps, model, y, stimulus) for sweeps in range(1, 8)]
    bounds = np.array([posterior.evidence_bound for posterior in posteriors])
    assert (np.diff(bounds) >= -1e-11 * np.abs(bounds).max()).all()
    assert_allclose(posteriors[-1].state_probs.sum(axis=1), 1, rtol=1e-14)


@every_coupling
def test_the_bound_is_below_the_exact_evidence(coupling):
    arguments, stimulus = random_problem(6, 2, 2, 3, 1, coupling=coupling)
    model, y = draw(arguments, 6, stimulus)
    assert (
        assert_fixed_point(model, y, stimulus).evidence_bound
        < exact_posterior(model, y, stimulus)[2]
    )


@every_coupling
@pytest.mark.parametrize("singular", [False, True])
def test_it_is_exact_when_frames_are_independent(coupling, singular):
    arguments, stimulus = random_problem(5, 3, 3, 1, 2, coupling=coupling)
    arguments["transition_logits"][:] = arguments["transition_logits"][0]
    arguments["stimulus_weights"][:] = arguments["stimulus_weights"][:, :1]
    if singular:
        arguments["covs"][0] = 0
        arguments["covs"][1] = np.outer([1, 0, -0.3], [1, 0, -0.3])
    model, y = draw(arguments, 5, stimulus)
    posterior = model.infer(y, stimulus, method="mean_field")
    probs, activity, evidence = exact_posterior(model, y, stimulus)[:3]
    assert_allclose(posterior.state_probs, probs, atol=1e-12)
    assert_allclose(posterior.activity_mean, activity, atol=1e-12)
    assert posterior.evidence_bound == pytest.approx(evidence, rel=1e-12)


@every_coupling
@pytest.mark.parametrize("T", [1, 2, 5, 20])
@pytest.mark.parametrize("first", [0, 1e-12])
def test_a_response_may_start_at_zero_and_outlast_the_run(coupling, T, first):
    arguments, _ = random_problem(T, 3, 3, 8, coupling=coupling)
    arguments["response"][0] *= first
    arguments["response"][-1] = 0
    assert_fixed_point(*draw(arguments, T))


@pytest.mark.parametrize("coupling", COUPLINGS[1:])
def test_the_response_may_hide_part_of_the_activity(coupling):
    arguments, _ = random_problem(20, 4, 3, 3, coupling=coupling)
    arguments["response"][..., 1] = 0
    if coupling == "full":
        arguments["response"][..., 2] = arguments["response"][..., 3]
    assert_fixed_point(*draw(arguments, 20))


def test_the_three_shapes_of_one_response_agree():
    arguments, _ = random_problem(30, 3, 3, 4)
    model, y = draw(arguments, 30)
    h = arguments["response"]
    for response in (np.outer(h, np.ones(3)), h[:, None, None] * np.eye(3)):
        other = SwitchingModel(**{**arguments, "response": response})
        assert_array_equal(*(m.infer(y, method="mean_field").state_probs for m in (other, model)))


def test_frames_that_repeat_a_stimulus_get_its_transitions():
    arguments, stimulus = random_problem(8, 2, 3, 3, 2, separation=0.3)
    stimulus = np.repeat(stimulus, [1, 4, 1, 1, 9, 2, 1, 3], axis=0)
    assert_fixed_point(*draw(arguments, len(stimulus), stimulus), stimulus)


def test_forbidden_transitions_and_first_states_get_no_probability():
    arguments, _ = random_problem(150, 4, 4, 5, separation=1.5)
    cycle = 0.9 * np.eye(4) + 0.1 * np.roll(np.eye(4), 1, axis=1)
    with np.errstate(divide="ignore"):
        arguments.update(transition_logits=np.log(cycle), initial=[0, 1, 0, 0])
    model = SwitchingModel(**arguments)
    run = model.simulate(150)
    probs = assert_fixed_point(model, run.y).state_probs
    assert_array_equal(probs[0], [0, 1, 0, 0])
    assert not (probs[:-1].T @ probs[1:])[cycle == 0].any()
    assert np.mean(probs.argmax(axis=1) == run.states) > 0.9


@every_coupling
def test_results_follow_a_change_of_units_and_origin(coupling):
    arguments, stimulus = random_problem(60, 4, 3, 5, 1, coupling=coupling)
    model, y = draw(arguments, 60, stimulus)
    units, origin, gain = np.array([1e-12, 1, 1e3, 1e10]), np.array([1e6, -1e5, 0, 1e4]), 1e-7
    response = arguments["response"]
    if coupling == "full":
        baseline = np.cumsum(response @ origin, axis=0)
        response = response * np.outer(units, 1 / units)
    else:
        baseline = np.cumsum(response.reshape(5, -1) * origin, axis=0)
    arguments.update(
        means=(model.means + origin) * units * gain,
        covs=model.covs * np.outer(units, units) * gain**2,
        noise_cov=model.noise_cov * np.outer(units, units),
        response=response / gain,
    )
    moved_y = (y + baseline[np.minimum(np.arange(60), 4)]) * units
    plain = model.infer(y, stimulus, method="mean_field")
    moved = SwitchingModel(**arguments).infer(moved_y, stimulus, method="mean_field")
    assert moved.iterations == plain.iterations
    assert_allclose(moved.state_probs, plain.state_probs, atol=1e-7)
    assert_allclose(moved.activity_mean / units / gain - origin, plain.activity_mean, atol=1e-7)
    assert moved.evidence_bound == pytest.approx(plain.evidence_bound - 60 * np.log(units).sum())


@pytest.mark.parametrize("regime", ["easy", "brisk", "rapid", "tr1", "noisy", "tr072", "variance"])
def test_the_default_start_labels_nearly_as_well_as_the_exact_posterior(cases, regime):
    stored, shortfalls = np.load(cases / "switching_posterior.npz"), []
    for case in (f"{regime}_0/", f"{regime}_1/"):
        names = ("means", "covs", "response", "noise_cov", "transition_logits")
        model = SwitchingModel(*(stored[case + name] for name in names))
        probs, states = (
            model.infer(stored[case + "y"], method="mean_field").state_probs,
            stored[case + "states"],
        )
        exact = stored[case + "exact_probs"]
        shortfalls.append(np.mean(exact.argmax(1) == states) - np.mean(probs.argmax(1) == states))
    assert np.mean(shortfalls) < 0.06


@pytest.mark.parametrize("method", ["auto", "mean_field"])
def test_each_run_of_a_list_gets_the_result_it_would_alone(method):
    arguments, stimulus = random_problem(900, 3, 3, 4, 2)
    model, y = draw(arguments, 900, stimulus)
    cuts = [1, 40, 800, 830]
    runs, stimuli = np.split(y, cuts), np.split(stimulus, cuts)
    for together, *run in zip(
        model.infer(runs, stimuli, method=method), runs, stimuli, strict=True
    ):
        for joint, alone in zip(together, model.infer(*run, method=method), strict=True):
            assert_array_equal(joint, alone)


def test_any_array_like_serves_as_a_run_or_a_list_of_runs():
    model, y = draw(random_problem(20, 3, 2, 4)[0], 20)
    y = y.astype(np.float32).astype(float)
    y.flags.writeable = False
    expected = model.infer(y).state_probs
    for run in (
        y.tolist(),
        list(y),
        y.astype(np.float32),
        np.asfortranarray(y),
        np.repeat(y, 2, axis=1)[:, ::2],
    ):
        assert_array_equal(model.infer(run).state_probs, expected)
    for runs in ((y, y), np.stack([y, y]), [y[:3].tolist(), y], np.array([y[:3], y], dtype=object)):
        assert_array_equal(model.infer(runs)[1].state_probs, expected)
    assert model.infer([]) == []


@pytest.mark.parametrize("method", ["auto", "mean_field"])
@settings(max_examples=10)
@given(st.permutations(range(3)), st.permutations(range(4)), st.integers(0, 99))
def test_results_follow_a_permutation_of_states_and_features(method, states, features, seed):
    arguments, stimulus = random_problem(30, 4, 3, 3, 2, seed=seed, separation=1.5)
    model, k, d = SwitchingModel(**arguments), np.array(states), np.array(features)
    y = model.simulate(30, stimulus, seed=seed).y
    permuted = SwitchingModel(
        model.means[k][:, d],
        model.covs[k][:, d][:, :, d],
        model.response,
        model.noise_cov[d][:, d],
        model.transition_logits[k][:, k],
        model.stimulus_weights[:, k][:, :, k],
        model.initial[k],
    )
    tol, atol = (0.005, 0.06) if method == "auto" else (1e-10, 1e-7)
    plain = model.infer(y, stimulus, method=method, tol=tol, max_iter=10**6)
    other = permuted.infer(y[:, d], stimulus, method=method, tol=tol, max_iter=10**6)
    assert_allclose(other.state_probs, plain.state_probs[:, k], atol=atol)
    assert_allclose(other.activity_mean, plain.activity_mean[:, d], atol=2 * atol)
    assert_allclose(other.state_probs.sum(axis=1), 1, rtol=1e-12)


@pytest.mark.parametrize("method", ["auto", "mean_field"])
@pytest.mark.parametrize("frames", [1, 2, 5, 40])
def test_every_result_has_a_row_for_every_frame_even_a_missing_one(method, frames):
    model = SwitchingModel(**random_problem(1, 2, 3, 9)[0])
    y = model.simulate(frames).y
    y[[0, -1]] = np.nan
    posterior = model.infer(y, method=method)
    assert (
        len(posterior.state_probs) == len(posterior.activity_mean) == len(posterior.path) == frames
    )


def test_running_out_of_sweeps_is_reported():
    model, y = draw(random_problem(50, 3, 3, 4)[0], 50)
    with pytest.warns(ConvergenceWarning, match=r"on runs \[1\] in 3 sweeps"):
        short, long = model.infer([y[:1], y], method="mean_field", max_iter=3)
    assert (short.converged, long.converged, long.iterations) == (True, False, 3)


def test_a_model_keeps_read_only_copies_of_its_parameters_through_pickling():
    arguments, _ = random_problem(5, 3, 2, 4, 2)
    originals = copy.deepcopy(arguments)
    model = SwitchingModel(**arguments)
    for name, value in arguments.items():
        value[:] = 0
        with pytest.raises(ValueError, match="read-only"):
            getattr(model, name)[0] = 0
        with pytest.raises(AttributeError):
            setattr(model, name, value)
        assert_array_equal(getattr(pickle.loads(pickle.dumps(model)), name), originals[name])
