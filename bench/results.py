"""The one form in which every benchmark reports a comparison."""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gaussprop


class Row(NamedTuple):
    operation: str
    interface: str
    case: str
    threads: int
    seconds: float
    peer: str | None
    peer_seconds: float | None
    peak_bytes: int | None
    note: str

    @property
    def ratio(self) -> float | None:
        return self.peer_seconds and self.peer_seconds / self.seconds

    def __str__(self) -> str:
        versus = f"{self.ratio:7.1f} x {self.peer}" if self.peer else ""
        memory = "" if self.peak_bytes is None else f"{self.peak_bytes / 1e6:.1f} MB"
        return (
            f"{self.operation:30} {self.interface:8} {self.case:22} {duration(self.seconds):>9} "
            f"{memory:>9} {versus:26} {self.note}"
        ).rstrip()


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{scale * seconds:.3g} {unit}"


def peak_bytes(call: Callable[..., Any], *arguments: Any) -> int | None:
    """How far one call raises the process's resident memory. It needs Linux and glibc."""
    if sys.platform != "linux":
        return None

    def resident(field: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS:")
    call(*arguments)
    return max(resident("VmHWM:") - before, 0)


def report(
    operation: str,
    case: object,
    seconds: float,
    peers: Mapping[str, float] | None = None,
    *,
    interface: str = "Python",
    memory: int | None = None,
    note: str = "",
) -> None:
    """Print our time beside the fastest of `peers`, and record it for all.py."""
    peer, theirs = min(peers.items(), key=lambda item: item[1]) if peers else (None, None)
    threads = gaussprop.get_config()["threads"]
    row = Row(operation, interface, str(case), threads, seconds, peer, theirs, memory, note)
    print(row, flush=True)
    if path := os.environ.get("BENCH_ROWS"):
        with open(path, "a") as file:
            print(json.dumps(row), file=file)
