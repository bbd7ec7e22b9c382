"""A quick, seeded cousin of the libFuzzer target beside it."""

import struct
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import gaussprop
from reference.saved_models import every_kind

MODELS = every_kind()
LENGTHS = np.array([0, 1, 2, 3, 5, 2**31, 2**62, 2**64 - 1], np.uint64)
NUMBERS = np.array([1, 2, -1, 0.5, 1e-300, 1e-30, 1e9, 1e30, 1e300, np.inf, -np.inf, np.nan])
WORDS = np.concatenate([LENGTHS, NUMBERS.view(np.uint64)])


def sealed(contents):
    return contents + struct.pack("<I", zlib.crc32(contents))


def use(model):
    if isinstance(model, gaussprop.SwitchingModel):
        weights = model.stimulus_weights
        stimulus = None if weights is None else np.ones((4, len(weights)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
            return model.infer(np.ones((4, model.means.shape[1])), stimulus, max_iter=3)[:2]
    if isinstance(model, gaussprop.IdentifiedModel):
        return (*model.forecast([0, 1], [1, 0], [1, 1]), *model.estimate_state([0, 1], [1, 0]))
    if isinstance(model, gaussprop.OnlineDynamics):
        model.observe([0, 1], 1, [20, 21])
    if isinstance(model, gaussprop.OnlineGaussianProcess):
        model = model.snapshot()
    D = model.n_inputs if isinstance(model, gaussprop.pieces.Piece) else model.inputs.shape[1]
    return model.propagate(np.ones(D), np.eye(D))


@pytest.mark.parametrize("kind", MODELS)
def test_a_file_changed_under_its_checksum_is_refused_or_gives_finite_results(kind, tmp_path):
    path, rng, answered = tmp_path / "model", np.random.default_rng(0), 0
    MODELS[kind].save(path)
    saved = path.read_bytes()
    for _ in range(200):
        body = np.frombuffer(saved[24:-4], np.uint64).copy()
        body[rng.integers(len(body))] = rng.choice(WORDS)
        path.write_bytes(saved[:24] + sealed(body.tobytes()))
        with suppress(ValueError):
            assert all(np.isfinite(array).all() for array in use(gaussprop.load(path)))
            answered += 1
    assert 0 < answered < 200


@pytest.mark.parametrize("size", [2**33, 2**62, 2**64 - 1])
def test_a_header_that_claims_a_huge_size_is_refused_as_truncated(size, tmp_path):
    kept = (Path(__file__).parents[1] / "files" / "exact-version-1.gaussprop").read_bytes()
    (tmp_path / "model").write_bytes(sealed(kept[:12] + struct.pack("<Q", size)) + kept[24:])
    with pytest.raises(ValueError, match=f"truncated: it has {len(kept)} of its {size} bytes"):
        gaussprop.load(tmp_path / "model")
