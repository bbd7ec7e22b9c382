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
    assert canonical > 0.85
    assert min(canonical, instant) > rest + 0.2


def test_raw_arrays_and_events_files_become_a_figure(run_python, tmp_path):
    rng = np.random.default_rng(0)
    on = np.tile(np.repeat([0, 1], 10), 4)
    signal = lfilter(gaussprop.hrf(2.5), 1, np.roll(on, -2))[:, None] * rng.normal(0, 3, 30)
    np.savez(tmp_path / "bold.npz", slice=1000 + signal + rng.normal(size=(2, 80, 30)), tr=2.5)
    rows = "".join(f"{onset}\t25\tface\n" for onset in (25, 75, 125, 175))
    for run in 1, 2:
        (tmp_path / f"run-{run}_events.tsv").write_text("onset\tduration\ttrial_type\n" + rows)
    figure = tmp_path / "states.png"
    printed = run_python("examples/haxby_states.py", tmp_path, figure, MPLBACKEND="Agg")
    assert abs(float(re.search(r"by (\S+) s", printed)[1]) + 5) < 0.25
    assert figure.read_bytes().startswith(b"\x89PNG")
