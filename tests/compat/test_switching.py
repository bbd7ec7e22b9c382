import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat
from scipy.special import softmax

from gaussprop import SwitchingModel
from gaussprop.compat import ssmVariationalDensity
from reference.switching import MeanField

every_case = pytest.mark.parametrize(
    "case", ["diagonal_response", "full_response", "one_feature_hidden_stimuli"]
)


def structs(cases, case):
    """`params`, `data` and `variational` as dicts, with MATLAB's own shapes."""
    stored = loadmat(cases / f"ssm_{case}.mat")
    return [
        {name: stored[struct][name].item() for name in stored[struct].dtype.names}
        for struct in ("params", "data", "variational")
    ]


@every_case
@pytest.mark.parametrize(
    "options", [{}, {"simplify_cells": True}, {"squeeze_me": True}, {"struct_as_record": False}]
)
def test_literal_gives_the_originals_numbers(cases, case, options):
    stored = loadmat(cases / f"ssm_{case}.mat", **options)
    result = ssmVariationalDensity(stored["params"], stored["data"], literal=True)
    expected = structs(cases, case)[2]
    assert list(result) == list(expected)
    for name, value in expected.items():
        assert np.shape(result[name]) == np.shape(value)
        assert_allclose(result[name], value, rtol=1e-10, atol=1e-12)


@every_case
def test_corrected_is_a_fixed_point_of_the_plain_updates(cases, case):
    params, data, _ = structs(cases, case)
    result = ssmVariationalDensity(params, {**data, "tol": 1e-12})
    T, K = result["q_x"].shape
    stimulus = data["s"].copy()
    for frame in data["u_idx"].ravel().astype(int):
        stimulus[frame - 1] = params["u"][frame - 1]
    model = SwitchingModel(
        params["mu_z"].T,
        np.linalg.inv(np.moveaxis(params["invSigma_z"], 2, 0)),
        np.moveaxis(params["H"], 2, 0),
        np.linalg.inv(params["invSigma_eps"]),
        np.zeros((K, K)),
        params["omega"][:, None] + params["W"],
    )
    activity = np.einsum("dkt,tk->td", result["mu_qz"], result["q_x"])
    plain = MeanField(model, data["y"][:T], stimulus, result["q_x"], activity).sweep()
    assert_allclose(result["q_x"], plain.q, atol=1e-9)
    assert_allclose(softmax(result["alpha"], axis=1), result["q_x"], atol=1e-14)
    assert_allclose(np.diff(result["alpha"]), np.diff(plain.log_q), atol=1e-8)
    assert_allclose(result["mu_qz"], plain.mu.T, atol=1e-9)
    assert_allclose(result["Sigma_qz"].T, plain.cov[0], atol=1e-12)
    assert_allclose(result["invSigma_qz"].T, np.linalg.inv(plain.cov[0]), atol=1e-10)
    assert_allclose(
        result["q_x"],
        model.infer(data["y"][:T], stimulus, method="mean_field", tol=1e-12)[0],
        atol=1e-9,
    )


def test_only_the_corrected_states_depend_on_the_data(cases):
    params, data, _ = structs(cases, "diagonal_response")
    for literal in (False, True):
        one, other = (
            ssmVariationalDensity(params, {**data, "y": y}, literal=literal)["q_x"]
            for y in (data["y"], -data["y"])
        )
        assert np.allclose(one, other) == literal


@pytest.mark.parametrize("literal", [False, True])
def test_every_size_may_be_one(literal):
    params = {"H": 2, "mu_z": 1, "invSigma_z": 4, "invSigma_eps": 1, "omega": 0, "W": 0}
    data = {"D": 1.0, "L": 1.0, "K": 1.0, "T": 2.0, "tol": 0.1, "y": [0, 6], "s": [1, 1]}
    result = ssmVariationalDensity(params, data, literal=literal)
    assert_allclose(result["mu_qz"], [[[0.5, 2]]])


def test_literal_stops_where_the_original_would_loop_for_ever(cases):
    params, data, _ = structs(cases, "full_response")
    with pytest.raises(ValueError, match="stopping rule is never met"):
        ssmVariationalDensity(params, {**data, "tol": 1e-9}, literal=True)


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("H", lambda H: H.T, r"params.H must have shape \(4, 4, 5\)"),
        ("H", lambda H: None, "params must have the field 'H'"),
        ("mu_z", lambda mu: mu * np.nan, "params.mu_z must be finite"),
        ("invSigma_z", lambda p: -p, r"params.invSigma_z\(:, :, 1\) must be positive definite"),
        ("invSigma_eps", np.triu, "params.invSigma_eps must be symmetric"),
        ("W", lambda W: W[1:], "params.W must have shape"),
        ("y", lambda y: y.T, "data.y must have shape"),
        ("y", lambda y: y[1:], "data.y must have shape"),
        ("s", lambda s: s * np.inf, "data.s must be finite"),
        ("K", lambda K: 2.5, "data.K must be a whole number"),
        ("tol", lambda tol: 0, "data.tol must be positive"),
    ],
)
def test_a_bad_field_is_named(cases, name, spoil, message, literal):
    params, data, _ = structs(cases, "full_response")
    struct = params if name in params else data
    struct[name] = spoil(struct[name])
    with pytest.raises(ValueError, match=message):
        ssmVariationalDensity(params, data, literal=literal)


def test_hidden_frames_count_from_one_and_lie_within_u(cases):
    params, data, _ = structs(cases, "one_feature_hidden_stimuli")
    with pytest.raises(ValueError, match="counted from 1"):
        ssmVariationalDensity(params, {**data, "u_idx": [0]})
    with pytest.raises(ValueError, match=r"params\.u must have shape"):
        ssmVariationalDensity({**params, "u": params["u"][:5]}, {**data, "u_idx": [6]})
