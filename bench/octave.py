"""Time the MEX function gpPo beside the original, in Octave.

python bench/octave.py ORIGINALS [MEX]    # the folders of gpPo.m and of the MEX functions

By default it takes the MEX functions that were built last under build/.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import loadmat, savemat

from builds import last_built
from results import report
from sizes import SIZES
from timing import WITH_PEERS, machine

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from reference.gp_problems import problem, queries  # noqa: E402

# Both keep their factorisations, so the first call is not timed. The best pass counts.
SCRIPT = """
load('problem.mat'); [M, S, V] = gpPo(X, input, target, m(:, 1), s(:, :, 1));
best = inf; whole = tic;
while toc(whole) < 0.3
  pass = tic;
  for k = 1:columns(m), [M, S, V] = gpPo(X, input, target, m(:, k), s(:, :, k)); end
  best = min(best, toc(pass) / columns(m));
end
blas = version('-blas'); save('-v6', 'result.mat', 'best', 'S', 'blas');
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("originals", type=Path)
    parser.add_argument("mex", nargs="?", type=Path)
    options = parser.parse_args()
    mex = options.mex or last_built("*/mex/libgaussprop_mex.*", "docs/octave.md").parent
    print(machine())
    for size in SIZES:
        inputs, targets, *scales = problem(*size)
        mean, cov = queries(inputs, np.geomspace(1e-4, 1, 5))
        arguments = {"X": np.log(np.column_stack(scales)).reshape(-1, 1), "m": mean.T, "s": cov.T}
        results = []
        with tempfile.TemporaryDirectory() as folder:
            savemat(Path(folder, "problem.mat"), {**arguments, "input": inputs, "target": targets})
            for path in [mex, options.originals] if WITH_PEERS else [mex]:
                command = ["octave-cli", "-fH", "--path", str(path.resolve()), "--eval", SCRIPT]
                subprocess.run(command, cwd=folder, check=True)
                results.append(loadmat(Path(folder, "result.mat"), squeeze_me=True))
        ours, peers = results[0], {}
        for theirs in results[1:]:
            np.testing.assert_allclose(ours["S"], theirs["S"], atol=1e-4 * ours["S"].max())
            peers["gpPo.m in Octave"] = theirs["best"]
        report("gpPo", size, ours["best"], peers, interface="MEX")
    print("Octave's BLAS:", ours["blas"])


if __name__ == "__main__":
    main()
