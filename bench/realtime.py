"""The latency of propagation from C, on one thread, at easy and hard inputs.

python bench/realtime.py [BUILD]    # the C library's build folder: by default the last under build/

Each input is held against the plain loop over all pairs of points: at that same input, and at an
ordinary one, whose covariance is 10% of the data's.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

import gaussprop
from builds import library_flags, output_of
from results import report
from timing import machine

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from reference.gp_problems import problem

HERE = Path(__file__).parent
# The mean in every input, and the variance. The data are standard normal.
INPUTS = {
    "ordinary": (0, 0.1),
    "known": (0, 0),
    "narrow": (0, 1e-4),
    "as the data": (0, 1),
    "wide": (0, 100),
    "very wide": (0, 1e8),
    "outside": (5, 1),
    "far": (20, 0.1),
    "very far": (1e4, 0.1),
    "far, wide": (20, 100),
    "far, very wide": (1e3, 1e6),
}


def build(library: Path | None, program: Path) -> None:
    sources = HERE / "realtime.c", HERE.parent / "examples/embed/latency.c"
    flags = library_flags(library, program.with_name("prefix"))
    output_of("cc", "-O2", "-o", program, *sources, *flags, "-lm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", nargs="?", type=Path)
    parser.add_argument("--size", nargs=3, type=int, default=(100, 6, 4), metavar=("n", "D", "E"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        program, model = Path(folder, "realtime"), Path(folder, "model")
        build(options.build, program)
        gaussprop.GaussianProcess(*problem(*options.size)).save(model)
        lines = {name: output_of(program, model, *at).splitlines() for name, at in INPUTS.items()}

    threadpool_limits(1)
    print(machine())
    for row, title in enumerate(["propagate", "Jacobians"]):
        print(f"{title:16} median us  p99/median  /plain, here  /plain, ordinary")
        times = {name: list(map(float, found[row].split())) for name, found in lines.items()}
        for name, (median, slow, plain) in times.items():
            ratios = slow / median, median / plain, median / times["ordinary"][2]
            print(f"  {name:14} {median:9.1f}" + "".join(f"{ratio:13.2f}" for ratio in ratios))
        median, slow, _ = times["ordinary"]
        note = f"99th percentile: {slow / median:.2f} medians"
        report(f"real-time {title}", tuple(options.size), 1e-6 * median, interface="C", note=note)


if __name__ == "__main__":
    main()
