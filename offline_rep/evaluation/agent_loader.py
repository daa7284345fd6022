"""Builds the agent that a run's configuration describes."""

import dataclasses

from offline_rep.agent.agent import RUN_ARGUMENTS, Agent
from offline_rep.core.specs import DataSpec
from offline_rep.runs.checkpoint import restore_checkpoint
from offline_rep.runs.directory import SNAPSHOT_PERCENTS, RunDirectory
from offline_rep.runs.gin_state import isolate_bindings
from offline_rep.runs.settings import RunSettings
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike


def build_agent(spec: DataSpec, settings: RunSettings) -> Agent:
    """Builds an agent from `settings` and the current gin bindings."""
    arguments = {name: getattr(settings, name) for name in RUN_ARGUMENTS}
    return Agent(spec, **{name: value for name, value in arguments.items() if value is not None})


def build_untrained_agent(directory: RunDirectory) -> Agent:
    """Builds a run's agent with its initial weights. The caller's gin bindings do not apply."""
    manifest = directory.read_manifest()
    with isolate_bindings(
        manifest.config.agent_bindings, origin=directory.manifest_path, inherit=False
    ):
        return build_agent(
            manifest.spec, dataclasses.replace(manifest.config.settings, num_devices=1)
        )


def load_agent(run_dir: PathLike, percent: int | None = None) -> Agent:
    """Loads the agent of a run.

    Args:
        run_dir: The run directory.
        percent: For an online run, a multiple of 10 that selects the weights at that point of the
            run. The default is the latest checkpoint.

    Raises:
        InputError: If `run_dir` is not a run directory, or lacks that checkpoint.
    """
    directory = RunDirectory(run_dir)
    agent = build_untrained_agent(directory)
    if percent is None:
        directory.restore_checkpoint(agent.get_state())
    elif directory.get_snapshot_path(percent).exists():
        restore_checkpoint(directory.get_snapshot_path(percent), agent.get_weights())
    else:
        available = [
            str(point) for point in SNAPSHOT_PERCENTS if directory.get_snapshot_path(point).exists()
        ]
        raise InputError(
            f"{run_dir} has no checkpoint at {percent}%. It has: {', '.join(available) or 'none'}."
        )
    return agent
