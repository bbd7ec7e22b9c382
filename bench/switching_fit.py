"""Time the switching model's default posterior, and an EM iteration beside hmmlearn's.

    python bench/switching_fit.py [posterior | em | cluster]

The exact posterior has no peer, so its time is also given in sweeps of the Numba mean field.
hmmlearn fits a simpler model, with no response, and gets the faster of its two implementations and
of one BLAS thread or all.
"""

import argparse
import logging
import time
import warnings

import numpy as np

import gaussprop
from results import peak_bytes, report
from switching import Case, problem
from switching_peer import mean_field
from timing import machine, seconds

ITERATIONS = 10


def time_posteriors() -> None:
    arguments, y, stimulus = problem(Case(""))
    few, many = (seconds(mean_field, [(arguments, y, stimulus, n)]) for n in (1, 41))
    for case, missing in [
        (Case(""), 0),
        (Case("", T=7040), 0),
        (Case("a tenth missing"), 0.1),
        (Case("overlapping states", separation=0.15), 0),
        (Case("response per feature", shared_response=False), 0),
        (Case("", T=200, D=8, K=4, S=0), 0),
    ]:
        arguments, y, stimulus = problem(case)
        y[np.random.default_rng(0).random(len(y)) < missing] = np.nan
        start = time.perf_counter()
        memory = peak_bytes(gaussprop.SwitchingModel(**arguments).infer, y, stimulus)
        took = time.perf_counter() - start
        note = f"{took / (many - few) * 40:.0f} Numba sweeps" if case[1:] == Case("")[1:] else ""
        report("infer, exact", case, took, memory=memory, note=note)


def main() -> None:
    parts = {"posterior": time_posteriors}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print(machine())
    for name in [chosen] if chosen else parts:
        parts[name]()


if __name__ == "__main__":
    main()
