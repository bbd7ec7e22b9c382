"""How often the calls for a study are right, on resting-state data from a balloon model.

python bench/studies.py choice    # choose_n_states, with states and without
python bench/studies.py checks    # check_states, with states and without
python bench/studies.py groups    # compare_groups, with a difference and without
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gaussprop import switching

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from reference import resting

BANDS = {"unfiltered": None, "high-passed": (0.008, None), "band-passed": (0.01, 0.1)}


def studies(counts: list[int], seed: int, most_parcels: int = 50) -> Iterator[tuple[int, Any, Any]]:
    """A study for each number of states, with its response. The filters take turns."""
    rng = np.random.default_rng(seed)
    for i, count in enumerate(counts):
        subjects, parcels = rng.integers(8, 21), rng.integers(10, most_parcels + 1)
        tr, name = rng.choice([0.72, 1.2, 2.0, 2.48]), list(BANDS)[i % 3]
        study = resting.simulate(subjects, parcels, count, tr, seed=seed + i)
        print(f"{count} states, {subjects} subjects, {parcels} parcels, TR {tr}, {name}:", end=" ")
        yield count, [resting.clean(s, tr, BANDS[name]) for s in study.subjects], switching.hrf(tr)


def choice() -> None:
    for counts, seed in ([2, 3, 4, 5] * 3, 5000), ([1] * 9, 5400):
        right = 0
        for count, runs, response in studies(counts, seed):
            start = time.process_time()
            candidates = max(count - 1, 1) + np.arange(3)
            found = switching.choose_n_states(runs, candidates, response, progress=False)
            print(f"chose {found.n_states} in {time.process_time() - start:.0f} s", flush=True)
            right += found.n_states == count
        print(f"Right in {right} of {len(counts)}\n")


def checks() -> None:
    for count, runs, response in studies([3] * 3 + [1] * 6, 5200, most_parcels=20):
        start = time.process_time()
        check = switching.check_states(runs, max(count, 2), response, progress=False)
        print(f"{time.process_time() - start:.0f} s\n{check}\n", flush=True)


def groups() -> None:
    """Each study has its own fit. In one group, visits to one state last `effect` times as long."""
    for effect, subjects, seconds, count in (1.0, 12, 300, 100), (1.8, 30, 600, 20):
        found = np.zeros(3, int)
        for i in range(count):
            study = resting.simulate(
                subjects, 10, 3, 2.0, seconds, group_effect=effect, seed=6000 + i
            )
            runs = [resting.clean(s, 2.0, list(BANDS.values())[i % 3]) for s in study.subjects]
            model = switching.fit_switching(runs, 3, switching.hrf(2.0), progress=False)
            labels = [s.group for s in study.subjects]
            summary = switching.summarise_subjects(model.infer(runs), groups=labels)
            true = [np.bincount(s.states, minlength=3) for s in study.subjects]
            for m, values in enumerate([summary.occupancy, summary.lifetimes, true]):
                test = switching.compare_groups(values, labels, n_permutations=999, seed=i)
                found[m] += np.any(test.p_values <= 0.05)
        print(
            f"Effect {effect}, {count} studies of {subjects}: {found[0]} differ in occupancy, "
            f"{found[1]} in lifetimes, and {found[2]} in the true states' occupancy",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (choice, checks, groups)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
