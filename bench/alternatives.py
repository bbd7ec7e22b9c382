"""Time users' calls with each hand-written routine replaced by Eigen's, to show why it is kept.

    python bench/alternatives.py [NAME ...]

Each source in bench/alternatives redefines some routines. It is compiled once as the core is, and
once as a kernel for this CPU, and linked ahead of the objects that scripts/install left in build/.
A figure is the time with the replacement over the time without. One replacement is not Eigen's:
`backoff` removes the back-off from parallel_for.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np

import gaussprop
from builds import KERNEL_FLAGS, last_built
from results import duration
from timing import machine, seconds

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "alternatives"
sys.path.append(str(HERE.parent / "tests"))
from reference.gp_problems import problem, queries  # noqa: E402

# Each build is timed this often, in turn with the others, so that all meet the same noise.
ROUNDS = 3

Calls = Iterator[tuple[str, Callable[[], Any]]]


def building() -> Calls:
    for size in (50, 4, 3), (100, 6, 4), (150, 2, 1), (300, 6, 4):
        yield f"build {size}", partial(gaussprop.GaussianProcess, *problem(*size))
    data = problem(1000, 2, 1)
    sparse = partial(gaussprop.GaussianProcess, *data, inducing_inputs=data[0][:30])
    yield "build (1000, 2, 1), 30 inducing points", sparse
    yield "fit_gp (150, 2, 1)", partial(gaussprop.fit_gp, *problem(150, 2, 1)[:2], progress=False)


def building_large() -> Calls:
    yield "build (2000, 3, 1)", partial(gaussprop.GaussianProcess, *problem(2000, 3, 1))


def beside_numpy() -> Calls:
    gp, square = gaussprop.GaussianProcess(*problem(100, 6, 4)), np.ones((200, 200))
    (mean,), (cov,) = queries(gp.inputs, [0.01])

    def loop() -> None:
        for _ in range(100):
            square @ square
            gp.propagate(mean, cov)

    yield "100 of propagate (100, 6, 4), each after a NumPy product", loop


def propagating() -> Calls:
    for size in (7, 3, 12), (50, 4, 3), (100, 6, 4):
        gp = gaussprop.GaussianProcess(*problem(*size))
        (mean,), (cov,) = queries(gp.inputs, [0.01])
        yield f"propagate {size}", partial(gp.propagate, mean, cov)


def propagating_without_noise() -> Calls:
    for size in (20, 1, 1), (40, 2, 3), (100, 2, 1), (300, 3, 2):
        gp = gaussprop.GaussianProcess(*problem(*size, snr=1e4))
        (mean,), (cov,) = queries(gp.inputs, [0.01])
        yield f"propagate {size}, little noise", partial(gp.propagate, mean, cov)


def predicting() -> Calls:
    x = np.random.default_rng(0).standard_normal((200, 6))
    for size in (100, 6, 4), (300, 6, 4):
        gp = gaussprop.GaussianProcess(*problem(*size))
        yield f"predict, one point {size}", partial(gp.predict, x[:1])
        yield f"predict, 200 points {size}", partial(gp.predict, x)
        yield f"predict_jacobians, one point {size}", partial(gp.predict_jacobians, x[0])
        yield f"predict_jacobians, 200 points {size}", partial(gp.predict_jacobians, x)


# For each replacement, the calls that it bears on and their threads.
CALLS = {
    "substitution": (building, 1),
    "cholesky": (building_large, 2),
    "inverse": (building, 1),
    "packed_triangles": (predicting, 1),
    "gram": (propagating_without_noise, 1),
    "householder": (propagating, 1),
    "backoff": (beside_numpy, 2),
}


def time_calls(name: str) -> dict[str, float]:
    warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
    # All are made first, so that no model takes the memory of an earlier one.
    return {label: seconds(call, budget=0.03) for label, call in list(CALLS[name][0]())}


def build(name: str, folder: Path) -> None:
    """Put a copy of the package into `folder`, with the named replacement linked in."""
    built = last_built("*/CMakeFiles/_core.dir", "README.md").parents[1]
    isa, compiler = gaussprop.get_config()["instruction_set"], os.environ.get("CXX", "c++")
    eigen = distribution("cmeel-eigen").locate_file("cmeel.prefix/include/eigen3")
    common = ["-std=c++17", "-O3", "-DNDEBUG", "-fPIC", "-fno-math-errno", "-fopenmp"]
    common += [f"-I{HERE.parent}/cpp/src", f"-I{HERE.parent}/cpp/include", f"-isystem{eigen}"]
    kinds = {
        "core.o": ["-DEigen=gaussprop_Eigen"],
        "kernel.o": [f"-DEigen=Eigen_{isa}", f"-DGAUSSPROP_ISA={isa}", *KERNEL_FLAGS[isa]],
    }
    shutil.copytree(Path(gaussprop.__file__).parent, folder / "gaussprop")
    run = partial(subprocess.run, check=True, cwd=folder)
    for output, flags in kinds.items():
        source = SOURCES / f"{name}.cpp"
        run([compiler, *common, "-DEIGEN_DONT_PARALLELIZE", *flags, "-c", source, "-o", output])
    # Going by the sources leaves out the objects of files that have since been deleted.
    sources = (path.relative_to(HERE.parent) for path in HERE.parent.glob("cpp/**/*.cpp"))
    bindings = filter(Path.exists, (built / f"CMakeFiles/_core.dir/{path}.o" for path in sources))
    objects = [*kinds, *bindings, built / "libgaussprop.a"]
    linking = ["-shared", "-fopenmp", "-Wl,--allow-multiple-definition,--exclude-libs,ALL"]
    run([compiler, *linking, *objects, "-o", f"gaussprop/{Path(gaussprop._core.__file__).name}"])


def compare(name: str, folder: Path) -> None:
    def measure(*first: Path) -> dict[str, float]:
        path = os.pathsep.join(map(str, [*first, *sys.path]))
        settings = {"PYTHONPATH": path, "OMP_NUM_THREADS": str(CALLS[name][1])}
        command = [sys.executable, __file__, "--times", name]
        return json.loads(subprocess.check_output(command, env=os.environ | settings))

    rounds = [(measure(), measure(folder)) for _ in range(ROUNDS)]
    for label in rounds[0][0]:
        ours, theirs = np.min([[times[label] for times in pair] for pair in rounds], axis=0)
        print(f"| {name} | {label} | {duration(ours)} | {theirs / ours:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CALLS), metavar="NAME")
    parser.add_argument("--times", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.times:
        print(json.dumps(time_calls(options.times)))
        return
    print(f"{machine()}\n| Replaced | Call | Time | Ratio |\n|---|---|---|---|")
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            build(name, Path(folder))
            compare(name, Path(folder))


if __name__ == "__main__":
    main()
