"""The held-out split of a dataset that has no environment to evaluate in."""

import zlib

import numpy as np

from offline_rep.data.dataset import Dataset
from offline_rep.utils.seeds import derive_seed

HELD_OUT_FRACTION = 0.1
_SEED_LABEL = "hold out"  # Changing it would change the split of every stored run.


def split_held_out(dataset: Dataset) -> tuple[Dataset, Dataset | None]:
    """Holds out about a tenth of the levels, or of the episodes if there is only one level.

    The split depends on a hash of each level or episode, so it is the same for every method, seed
    and subset.

    Returns:
        The training data and the held-out data, neither of them empty. The latter is None if the
        dataset has an environment, or cannot be split.
    """
    if dataset.metadata.get("environment"):
        return dataset, None
    levels = dataset.steps.level.tolist()
    keys = levels if len(set(levels)) > 1 else _hash_episodes(dataset)
    scores = np.array([derive_seed(_SEED_LABEL, key) for key in keys]) / 2**63
    is_held_out = (scores <= max(HELD_OUT_FRACTION, scores.min())) & (scores < scores.max())
    if not is_held_out.any():
        return dataset, None
    return dataset.select(~is_held_out), dataset.select(is_held_out)


def _hash_episodes(dataset: Dataset) -> list[int]:
    """Returns the CRC-32 of each episode's first frame, actions and rewards."""
    steps = dataset.steps
    columns = [
        *(frames[dataset.first_frame] for _, frames in sorted(dataset.frames.items())),
        np.split(steps.action, steps.first_step[1:]),
        np.split(steps.reward, steps.first_step[1:]),
    ]
    return [
        zlib.crc32(b"".join(part.tobytes() for part in parts))
        for parts in zip(*columns, strict=True)
    ]
