"""How the benchmarks time a call, and name the machine."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gaussprop

# all.py leaves the peers out when it repeats a benchmark on fewer cores.
WITH_PEERS = os.environ.get("BENCH_PEERS") != "0"


def seconds(call: Callable[..., Any], inputs: Sequence[Any] = ((),), budget: float = 0.25) -> float:
    """The time per call in the best of several passes, each over every tuple of `inputs`."""
    call(*inputs[0])
    best, stop = float("inf"), time.perf_counter() + budget
    while True:
        start = time.perf_counter()
        for arguments in inputs:
            call(*arguments)
        end = time.perf_counter()
        best = min(best, (end - start) / len(inputs))
        if end > stop:
            return best


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    cpu = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        cpu += f" (family {facts['cpu family']}, model {facts['model']})"
    config = gaussprop.get_config()
    return f"{cpu}, {config['instruction_set']}, {config['threads']} threads"
