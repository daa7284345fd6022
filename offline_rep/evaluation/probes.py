"""Evaluates a run's encoder without RL, and compares it with its initial weights."""

import functools
from typing import Any

import numpy as np

from offline_rep.agent.agent import Agent
from offline_rep.data.dataset import Dataset
from offline_rep.data.loading import open_dataset
from offline_rep.data.sampler import gather_frames
from offline_rep.evaluation.agent_loader import build_untrained_agent
from offline_rep.evaluation.background_sensitivity import (
    BackgroundVariants,
    compute_background_sensitivity,
    render_background_variants,
)
from offline_rep.evaluation.features import compute_effective_rank, map_in_chunks
from offline_rep.evaluation.linear_probes import fit_linear_probes
from offline_rep.runs.checkpoint import hash_weights
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.result import PROBES_FORMAT_VERSION
from offline_rep.runs.settings import OfflineSettings
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike, write_json
from offline_rep.utils.seeds import derive_seed

PROBE_FRAME_COUNT = 10_000


def probe(run_dir: PathLike, dataset: PathLike | None = None) -> dict[str, Any]:
    """Probes a run's latest encoder, and the same encoder with its initial weights.

    The result is saved as probes.json, for reports, unless the run trained on another dataset.

    Args:
        run_dir: The run directory.
        dataset: The dataset to probe on. The default is the one that the run trained on; an
            online or Reverb run has no default.

    Returns:
        The content of probes.json. `encoder` and `random_encoder` map probe names to scores.

    Raises:
        InputError: If there is no dataset, or its observations or actions differ from the run's.
    """
    directory = RunDirectory(run_dir)
    manifest = directory.read_manifest()
    agent = build_untrained_agent(directory)
    initial_weights = [(weight, weight.numpy()) for weight in agent.get_weights().values()]
    directory.restore_checkpoint(agent.get_state())
    data = open_dataset(dataset) if dataset else _open_training_dataset(directory)
    if not agent.spec.matches(data.spec):
        raise InputError(f"{dataset} has other observations or actions than the run in {run_dir}.")
    variants = render_background_variants(data)
    result: dict[str, Any] = {
        "format_version": PROBES_FORMAT_VERSION,
        "weights_sha256": hash_weights(agent.get_weights()),
        "dataset_fingerprint": data.fingerprint,
        "encoder": _probe_encoder(agent, data, variants),
    }
    for weight, value in initial_weights:
        weight.assign(value)
    result["random_encoder"] = _probe_encoder(agent, data, variants)
    settings = manifest.config.settings
    has_dataset = isinstance(settings, OfflineSettings) and settings.dataset
    if not has_dataset or manifest.dataset_fingerprint == data.fingerprint:
        write_json(directory.probes_path, result)
    return result


def _open_training_dataset(directory: RunDirectory) -> Dataset:
    manifest = directory.read_manifest()
    settings = manifest.config.settings
    if not (isinstance(settings, OfflineSettings) and settings.dataset):
        raise InputError(f"The run in {directory.path} has no training dataset. Pass `dataset`.")
    dataset = open_dataset(settings.dataset, settings.dataset_size, manifest.config.rlds_fields)
    if dataset.fingerprint != manifest.dataset_fingerprint:
        raise InputError(
            f"{settings.dataset} has changed since {directory.path} was trained on it."
        )
    return dataset


def _probe_encoder(
    agent: Agent, dataset: Dataset, variants: BackgroundVariants | None
) -> dict[str, float]:
    generator = np.random.default_rng(derive_seed("probe"))
    row_count = len(dataset.steps)
    rows = np.sort(generator.choice(row_count, min(row_count, PROBE_FRAME_COUNT), replace=False))
    features = _encode_rows(agent, dataset, rows)
    scores = fit_linear_probes(features, dataset, rows, agent.discount)
    scores["effective_rank"] = compute_effective_rank(features)
    if variants:
        steps = variants.with_background.steps
        encode = functools.partial(_encode_rows, agent, rows=np.arange(len(steps)))
        sensitivity = compute_background_sensitivity(
            encode(variants.with_background),
            encode(variants.without_background),
            steps.episode,
            generator,
        )
        if sensitivity is not None:
            scores["background_sensitivity"] = sensitivity
    return scores


def _encode_rows(agent: Agent, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Returns the features, [N, D], of the first observation of the transitions `rows`, [N]."""
    episode = dataset.steps.episode[rows]
    time = rows - dataset.steps.first_step[episode]

    def load_frames(indices: np.ndarray) -> dict[str, np.ndarray]:
        return gather_frames(dataset, episode[indices], time[indices], agent.frame_stack)

    return np.concatenate(list(map_in_chunks(agent.encode, load_frames, len(rows), "Probing")))
