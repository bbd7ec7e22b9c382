"""Where the benchmarks find what CMake built."""

import shlex
import subprocess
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


def output_of(*command: object, cwd: Path | None = None) -> str:
    return subprocess.check_output(list(map(str, command)), cwd=cwd, text=True)


def library_flags(build: Path | None, prefix: Path) -> list[str]:
    """Installs the C library of `build`, or else the newest, and says how to compile against it."""
    build = build or last_built("*/gaussprop.pc", "docs/c.md").parent
    output_of("cmake", "--install", build, "--prefix", prefix)
    (description,) = prefix.rglob("gaussprop.pc")
    flags = shlex.split(output_of("pkg-config", "--cflags", "--libs", description))
    return [*flags, f"-Wl,-rpath,{description.parents[1]}"]
