"""Learn a haemodynamic response from one time series, beside a least-squares FIR estimate.

    python examples/event_related_response.py DATA/event_related [figure.png]

The data are the event-related fMRI example of the nitime package (BSD-3-Clause), at a TR of 2 s.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.linalg import toeplitz

from gaussprop import switching

TR = 2.0

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path, help="the folder of bold.csv")
parser.add_argument("figure", nargs="?", default="event_related_response.png")
arguments = parser.parse_args()
if not (arguments.data / "bold.csv").is_file():
    parser.error(f"there is no bold.csv in {arguments.data}")
bold, kinds = np.loadtxt(arguments.data / "bold.csv", delimiter=",", skiprows=1).T
events, canonical = (kinds > 0).astype(float), switching.hrf(TR)

model = switching.fit_switching(
    bold[:, None],
    2,
    canonical,
    stimulus=events[:, None],
    covariance="tied",
    learn_response="shared",
    tol=0.01,
)
design = np.column_stack([toeplitz(events, np.zeros(len(canonical))), np.ones(len(bold))])
fir = np.linalg.lstsq(design, bold, rcond=None)[0][:-1]
fir *= np.linalg.norm(canonical) / np.linalg.norm(fir)

for name, response in ("learned", model.response), ("canonical", canonical), ("FIR", fir):
    match = np.corrcoef(response, fir)[0, 1]
    print(f"{name:>10}: peak at {TR * response.argmax():g} s, correlation with FIR {match:.3f}")
ax = switching.plot_response(model, canonical, tr=TR)
ax.plot(TR * np.arange(len(fir)), fir, "C1.-")
ax.legend(ax.lines[1:], ["Learned", "Canonical", "Least-squares FIR"], frameon=False)
ax.figure.supxlabel("Data: the nitime package. BSD-3-Clause.", size=8)
ax.figure.savefig(arguments.figure)
