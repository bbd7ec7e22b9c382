"""From raw scanner arrays and events files to a figure of hidden states.

    python examples/haxby_states.py DATA/haxby [figure.png]

The fit sees no events: they are only drawn beside its states. The data are subject 1 of Haxby et
al., Science 293 (2001), as distributed and labelled by PyMVPA (CC BY-SA 3.0).
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from gaussprop import switching

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path, help="the folder of bold.npz and the events files")
parser.add_argument("figure", nargs="?", default="haxby_states.png")
arguments = parser.parse_args()
if not (arguments.data / "bold.npz").is_file():
    parser.error(f"there is no bold.npz in {arguments.data}")
stored = np.load(arguments.data / "bold.npz")
raw, tr = stored["slice"], float(stored["tr"])
files, frames = sorted(arguments.data.glob("run-*_events.tsv")), raw.shape[1]

preparation = switching.fit_preparation(raw, n_components=20)
stimuli = switching.stimulus_from_events(files, frames, tr)
lags = switching.lag_profile(preparation.transform(raw), stimuli, tr)
model = switching.fit_switching(raw, 4, switching.hrf(tr), preparation=preparation)

figure, axes = plt.subplot_mosaic("aa;bc", figsize=(9, 7), layout="constrained")
events = switching.stimulus_from_events(files[0], frames, tr, shift=lags.best_shift)
switching.plot_states(model.infer(raw[0]), events, tr=tr, ax=axes["a"])
switching.plot_lags(lags, ax=axes["b"])
switching.plot_transitions(model, ax=axes["c"])
axes["a"].set_title(f"Run 1, with its events shifted by {lags.best_shift:+.1f} s")
figure.supxlabel("Data: Haxby et al., Science 293 (2001), from PyMVPA. CC BY-SA 3.0.", size=8)
figure.savefig(arguments.figure)
print(f"The events fit best when shifted by {lags.best_shift:+.1f} s. Wrote {arguments.figure}")
