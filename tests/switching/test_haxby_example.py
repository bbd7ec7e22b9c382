import re

import numpy as np
from scipy.signal import lfilter

import gaussprop


def accuracies(run_python, folder):
    """With the canonical response, with a response of length one, and always guessing rest."""
    printed = run_python("examples/haxby_decoding.py", folder)
    return [float(value) for value in re.findall(r"  (\d\.\d{3})  ", printed)]


def test_it_decodes_simulated_scanner_data(run_python, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.array([np.repeat(rng.permutation([0, 0, 0, 0, 1, 2, 3, 1]), 9) for _ in range(5)])
    activity = rng.standard_normal((4, 30))[np.roll(labels, -2, axis=1)]
    bold = lfilter(gaussprop.hrf(2.5), 1, activity, axis=1) + rng.standard_normal(activity.shape)
    np.savez(tmp_path / "bold.npz", slice=bold + 1000, labels=labels, tr=2.5)
    canonical, _, rest = accuracies(run_python, tmp_path)
    assert canonical > 0.85
    assert rest == 0.5


def test_it_decodes_the_real_recordings(run_python, recordings):
    canonical, instant, rest = accuracies(run_python, recordings / "haxby")
    assert min(canonical, instant) > rest + 0.2
