"""Progress bars, on standard error."""

import contextlib
import threading
from collections.abc import Iterator

import tqdm


class _ProgressBar(tqdm.tqdm):
    """tqdm's default lock is a process-shared semaphore, which starts a helper process."""


_ProgressBar.set_lock(threading.RLock())


@contextlib.contextmanager
def show_progress(
    description: str, total: int | None, unit: str, completed: int = 0
) -> Iterator[tqdm.tqdm]:
    """Yields a bar that starts at `completed`. Advance it with `update(amount)`."""
    with _ProgressBar(
        desc=description,
        total=total,
        unit=f" {unit}",
        initial=completed,
        mininterval=1,
        smoothing=0.1,
    ) as bar:
        yield bar
