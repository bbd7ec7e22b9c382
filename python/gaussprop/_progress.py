"""Long work over threads, with a progress bar and a prompt Ctrl-C."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from gaussprop import _core

Result = TypeVar("Result")
Tick = Callable[[], int]

QUIET_SECONDS = 2.0
LAYOUT = "{desc} {percentage:3.0f}% |{bar}| {elapsed}, {remaining} left{postfix}"


def progress_bar(label: str, shown: bool, total: int | None = None) -> Any:
    """A tqdm bar with the time left, which appears once the work has proved long."""
    from tqdm import tqdm

    # Steps differ in length, so the time left comes from the mean rate and not the latest.
    return tqdm(
        desc=label,
        total=total,
        leave=False,
        delay=QUIET_SECONDS,
        disable=not shown,
        bar_format=LAYOUT if total else None,
        smoothing=0,
        miniters=0,
    )


class _Progress:
    """Counts steps and finished tasks, and shows them once the work has proved long."""

    def __init__(self, label: str | None, total: int, threads: int) -> None:
        self.label, self.total, self.threads = label, total, threads
        self.steps = self.done = 0
        self.cancelled = False
        self.bar: Any = None
        self.start = time.monotonic()
        self.next_refresh = self.start + QUIET_SECONDS
        self.lock = threading.Lock()

    def tick(self, done: int = 0) -> int:
        with self.lock:
            if self.cancelled:
                raise CancelledError
            self.steps += 1
            self.done += done
            if self.label is not None and time.monotonic() >= self.next_refresh:
                self.show()
            return max(self.threads // max(self.total - self.done, 1), 1)

    def show(self) -> None:
        if self.bar is None:
            from tqdm import tqdm

            layout = "{desc} {n}/{total} |{bar}| {elapsed}{postfix}"
            self.bar = tqdm(desc=self.label, total=self.total, leave=False, bar_format=layout)
        self.bar.n = self.done
        status = f"{self.steps} steps"
        if self.done:
            left = (time.monotonic() - self.start) * (self.total - self.done) / self.done
            status += f", {self.bar.format_interval(left)} left"
        self.bar.set_postfix_str(status)
        self.next_refresh = time.monotonic() + 0.2

    def close(self) -> None:
        with self.lock:
            self.cancelled = True
            if self.bar is not None:
                self.bar.close()


def run_tasks(
    task: Callable[[int, Tick], Result], count: int, threads: int, label: str | None
) -> list[Result]:
    """`task(index, tick)` for each index below `count`, on up to `threads` threads.

    A task calls `tick()` at each step, which is where it stops after an error or an interrupt.
    That returns how many threads the step may use: more as other tasks finish. Without a label
    there is no bar.
    """
    progress = _Progress(label, count, threads)
    workers = min(threads, count)

    def run(index: int) -> Result:
        result = task(index, progress.tick)
        progress.tick(done=1)
        return result

    cancellation = _core.Cancellation()
    pool = ThreadPoolExecutor(workers, initializer=cancellation.watch)
    try:
        return list((pool.map if workers > 1 else map)(run, range(count)))
    finally:
        progress.close()
        # After an interrupt, this ends the steps that are still running in the core.
        cancellation.cancel()
        pool.shutdown(wait=progress.done == count, cancel_futures=True)
