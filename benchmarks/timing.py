"""Timers. This module must also run on Python 3.12 without TensorFlow, for xla_replay.py."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Timer = Callable[[int], float]  # From a number of calls to the mean seconds per call.


def make_timer(function: Callable[[], Any]) -> Timer:
    """`function` must return a tensor. The last one is read, which waits for a GPU to finish."""

    def time_calls(count: int) -> float:
        start_time = time.perf_counter()
        for _ in range(count):
            result = function()
        np.asarray(result)
        return (time.perf_counter() - start_time) / count

    return time_calls


def run_interleaved(
    timers: Mapping[str, Timer], rounds: int = 5, seconds: float = 0.6
) -> dict[str, float]:
    """Returns each timer's median seconds per call, over `rounds` of about `seconds` each.

    The timers alternate, so that background load affects all of them equally.
    """
    call_counts = {}
    for name, timer in timers.items():
        timer(1)  # The first call traces or compiles.
        call_counts[name] = max(round(seconds / timer(1)), 1)
    samples = [
        {name: timer(call_counts[name]) for name, timer in timers.items()} for _ in range(rounds)
    ]
    return {name: statistics.median(sample[name] for sample in samples) for name in timers}
