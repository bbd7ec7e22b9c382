"""The pair loop and the mean-field sweep on one core, against that core's measured peaks.

An operation is a multiply, an add or both fused, on one double. It needs a C++ compiler.
"""

import os
import subprocess
import tempfile
import warnings
from pathlib import Path

from threadpoolctl import threadpool_limits

import gaussprop
from builds import KERNEL_FLAGS
from switching import Case, problem
from timing import machine, seconds

HERE = Path(__file__).parent


def measure() -> list[list[str]]:
    isa = gaussprop.get_config()["instruction_set"]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "roofline"
        options = ["-std=c++17", "-O3", f"-DGAUSSPROP_ISA={isa}", *KERNEL_FLAGS[isa]]
        sources = [f"-I{HERE.parent / 'cpp/src'}", HERE / "roofline.cpp"]
        subprocess.run(
            [os.environ.get("CXX", "c++"), *options, *sources, "-o", program], check=True
        )
        return [line.split() for line in subprocess.check_output(program, text=True).splitlines()]


def sweep_seconds(case: Case) -> float:
    """For one frame and state, when the states are too alike for any to be passed over."""
    arguments, y, stimulus = problem(case)
    model = gaussprop.SwitchingModel(**arguments)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
        short, long = (
            seconds(lambda n=n: model.infer(y, stimulus, method="mean_field", max_iter=n, tol=0))
            for n in (1, 21)
        )
    return (long - short) / (20 * case.T * case.K)


def main() -> None:
    lines = measure()
    peak = float(lines[0][1])
    rates = {int(size): float(rate) for kind, size, rate in lines[1:4]}
    print(f"{machine()}\nPeak: {peak / 1e9:.0f} G operations/s. Reading", end="")
    print(
        *(f" {size / 2**20:g} MB: {rate / 1e9:.0f} GB/s" for size, rate in rates.items()), sep=","
    )
    print("| Loop | Operations a term | Bytes a term | ns a term | Bound by | Share of the bound |")
    print("|---" * 6 + "|")

    def row(name: str, operations: float, read: float, footprint: float, time: float) -> None:
        rate = rates[min(size for size in rates if size >= footprint)]
        bound, cause = max((operations / peak, "Arithmetic"), (read / rate, "Memory"))
        figures = f"{operations:.0f} | {read:.0f} | {1e9 * time:.3g}"
        print(f"| {name} | {figures} | {cause} | {bound / time:.0%} |")

    for _, *sizes, time in lines[4:]:
        n, D, degree, diagonal = map(int, sizes)
        # Eight rows share each column's coordinates and weight. The diagonal reads its matrix too.
        name = f"Pairs {'within' if diagonal else 'between'} outputs, n = {n}, D = {D}"
        footprint = 8 * n * (D + 1 + diagonal * n / 2)
        row(name, D + degree + 2 + diagonal, D + 1 + 8 * diagonal, footprint, float(time))
    case = Case("alike", separation=0.01, spread=0.0)
    D, K = case.D, case.K
    # A state's matrix, its two transitions, and its share of the frame's 17 lags.
    operations = D * D + 3 * D + 2 * K + 2 * 17 * D / K
    read = 8 * (D * D + 2 * K)
    row(f"Sweep, D = {D}, K = {K}", operations, read, 8 * K * D * D, sweep_seconds(case))


if __name__ == "__main__":
    main()
