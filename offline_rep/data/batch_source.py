"""The interface of an offline run's data, and its implementation on the frame store."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from offline_rep.core.batch import Batch, SequenceSpec
from offline_rep.core.specs import DataSpec
from offline_rep.data.dataset import Dataset
from offline_rep.data.holdout import split_held_out
from offline_rep.data.sampler import Annotations, Sampler
from offline_rep.envs.factory import load_environment


class BatchSource(Protocol):
    """A dataset's description, and its batches.

    Attributes:
        levels: The levels in the data, or None if they are unknown.
        summary: The `data` entry of result.json.
        dataset: The training data, if it can be read in order.
        held_out: A source of data that this one never samples.
    """

    spec: DataSpec
    metadata: Mapping[str, Any]
    fingerprint: str
    levels: list[int] | None
    summary: dict[str, Any]
    dataset: Dataset | None
    held_out: BatchSource | None

    def check_sequence_spec(self, sequence_spec: SequenceSpec) -> None:
        """Raises `InputError` if this source cannot supply such windows."""
        return

    def make_sampler(
        self,
        sequence_spec: SequenceSpec,
        batch_size: int,
        seed: int = 0,
        annotations: Annotations | None = None,
    ) -> Callable[[int], Batch]:
        """Returns a function from a batch's index to that batch, as NumPy arrays."""


def summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    """Returns the `data` entry of result.json."""
    steps, environment = dataset.steps, load_environment(dataset.metadata)
    time_limit = environment.time_limit if environment else 0
    # An episode that the collector truncated would understate the return.
    is_complete = steps.terminated | (steps.length >= time_limit)
    returns = steps.returns[is_complete] if is_complete.any() else steps.returns
    return {
        "transitions": len(steps),
        "mean_return": float(returns.mean()),
        "behavior_policy": dataset.metadata.get("behavior_policy"),
    }


class LocalBatchSource(BatchSource):
    """Samples an open dataset. With `hold_out`, data that has no environment is first split."""

    dataset: Dataset

    def __init__(self, dataset: Dataset, hold_out: bool = True):
        self.spec, self.metadata = dataset.spec, dataset.metadata
        self.fingerprint = dataset.fingerprint
        self.levels = dataset.steps.known_levels
        self.summary = summarize_dataset(dataset)
        self.dataset, held_out = split_held_out(dataset) if hold_out else (dataset, None)
        self.held_out = LocalBatchSource(held_out, hold_out=False) if held_out else None

    def make_sampler(
        self,
        sequence_spec: SequenceSpec,
        batch_size: int,
        seed: int = 0,
        annotations: Annotations | None = None,
    ) -> Sampler:
        return Sampler(self.dataset, sequence_spec, batch_size, seed, annotations)
