"""Strategies that sample the first transition of each window in a batch."""

import dataclasses
from collections.abc import Callable
from typing import Protocol, runtime_checkable

import gin
import numpy as np

from offline_rep.core.transitions import TransitionTable
from offline_rep.utils.checks import check_integer, check_number

PADDING = -1
MAX_BATCH_SIZE = 65_536

# Maps a generator and the batch size to rows of a `TransitionTable`. The number of rows depends
# only on the batch size. The row `PADDING` gives a window with no valid step.
type RowSampler = Callable[[np.random.Generator, int], np.ndarray]


@runtime_checkable
class SamplingStrategy(Protocol):
    def prepare(self, steps: TransitionTable) -> RowSampler:
        """Precomputes what all batches share, and returns a sampler of the rows of `steps`."""


@gin.configurable("uniform")
@dataclasses.dataclass(frozen=True)
class Uniform:
    """Samples every transition with equal probability, including the last of an episode."""

    def prepare(self, steps: TransitionTable) -> RowSampler:
        return lambda generator, batch_size: generator.integers(len(steps), size=batch_size)


@gin.configurable("prioritized")
@dataclasses.dataclass(frozen=True)
class Prioritized:
    """Favours transitions shortly before a reward of either sign (Stooke et al. 2021).

    A batch is sampled without replacement, unless it is larger than the dataset.

    Attributes:
        strength: A priority is 1 + `strength` * (discounted sum of absolute rewards) ** `exponent`.
        exponent: The power to which that sum is raised.
        num_steps: The number of rewards in that sum, which stops at the episode's end.
        discount: The discount per step in that sum.
    """

    strength: float = 1.0
    exponent: float = 1.0
    num_steps: int = 1
    discount: float = 0.99

    def __post_init__(self) -> None:
        check_number("prioritized.strength", self.strength, 0.0, 1e12)
        check_number("prioritized.exponent", self.exponent, 0.0, 4.0)
        check_integer("prioritized.num_steps", self.num_steps, 1, 1000)
        check_number("prioritized.discount", self.discount, 0.0, 1.0)

    def compute_priorities(self, steps: TransitionTable) -> np.ndarray:
        """Returns the unnormalised probability of each transition, [N] float64."""
        magnitudes = np.abs(steps.reward, dtype=np.float64)
        discounts = self.discount * (steps.episode[1:] == steps.episode[:-1])
        returns = magnitudes.copy()
        for _ in range(self.num_steps - 1):
            returns[:-1] = magnitudes[:-1] + discounts * returns[1:]
        return 1 + self.strength * returns**self.exponent

    def prepare(self, steps: TransitionTable) -> RowSampler:
        priorities = self.compute_priorities(steps)
        # Inverse-CDF sampling on integer intervals, so that excluding rows needs no rounding.
        widths = np.ceil(priorities / priorities.sum() * 2**62).astype(np.int64)
        interval_ends = np.cumsum(widths)

        def sample_excluding(
            sorted_rows: np.ndarray, generator: np.random.Generator, count: int
        ) -> np.ndarray:
            excluded_widths = np.cumsum(np.append(0, widths[sorted_rows]))
            points = generator.integers(interval_ends[-1] - excluded_widths[-1], size=count)
            gap_positions = interval_ends[sorted_rows] - excluded_widths[1:]
            points += excluded_widths[np.searchsorted(gap_positions, points, "right")]
            return np.searchsorted(interval_ends, points, "right")

        def sample_rows(generator: np.random.Generator, batch_size: int) -> np.ndarray:
            rows = np.zeros(0, np.int64)
            if batch_size > len(steps):
                return sample_excluding(rows, generator, batch_size)
            while len(rows) < batch_size:
                rows = np.union1d(rows, sample_excluding(rows, generator, batch_size - len(rows)))
            return generator.permutation(rows)

        return sample_rows


@dataclasses.dataclass(frozen=True)
class SegmentPairs:
    """Samples pairs of segments of consecutive transitions, as rows [pairs, 2, `length`] flattened.

    The segments of a pair come from different levels or, if there is only one level, from
    different episodes where possible. Rows past an episode's end are `PADDING`. A batch has as
    many pairs as fit in the batch size, and at least one.
    """

    length: int

    def prepare(self, steps: TransitionTable) -> RowSampler:
        row_groups = steps.level_index[steps.episode] if steps.level_index.any() else steps.episode
        rows_by_group = np.argsort(row_groups, kind="stable")
        group_sizes = np.bincount(row_groups)
        group_starts = np.cumsum(group_sizes) - group_sizes
        # A group that holds every row excludes none, so a single episode is paired with itself.
        excluded_counts = np.where(group_sizes < len(steps), group_sizes, 0)
        episode_ends = steps.first_step + steps.length

        def sample_rows(generator: np.random.Generator, batch_size: int) -> np.ndarray:
            pair_count = max(batch_size // (2 * self.length), 1)
            first_rows = generator.integers(len(steps), size=pair_count)
            groups = row_groups[first_rows]
            indices = generator.integers(len(steps) - excluded_counts[groups])
            indices += np.where(indices >= group_starts[groups], excluded_counts[groups], 0)
            starts = np.column_stack([first_rows, rows_by_group[indices]]).reshape(-1, 1)
            rows = starts + np.arange(self.length)
            return np.where(rows < episode_ends[steps.episode[starts]], rows, PADDING).ravel()

        return sample_rows
