"""Where the benchmarks find what CMake built."""

from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"
# As CMakeLists.txt gives them, for each instruction set.
KERNEL_FLAGS = {"baseline": ["-ffp-contract=fast"]}
KERNEL_FLAGS["avx2"] = [*KERNEL_FLAGS["baseline"], "-mavx2", "-mfma"]
KERNEL_FLAGS["avx512"] = KERNEL_FLAGS["avx2"] + [f"-mavx512{x}" for x in ("f", "dq", "vl", "bw")]


def last_built(pattern: str, manual: str) -> Path:
    """The newest file under build/ that matches."""
    found = list(BUILD.glob(pattern))
    if not found:
        raise SystemExit(f"there is no {BUILD / pattern}: build it as {manual} says")
    return max(found, key=lambda path: path.stat().st_mtime)
