"""The steps that start both kinds of run: choosing the device and building the agent."""

import sys

from offline_rep.agent.agent import Agent
from offline_rep.core.specs import DataSpec
from offline_rep.data.options import RldsFields
from offline_rep.encoders import ENCODERS
from offline_rep.envs.base import Environment
from offline_rep.evaluation.agent_loader import build_agent
from offline_rep.learners import LEARNERS
from offline_rep.objectives import parse_objective_names
from offline_rep.runs.gin_config import GinConfig
from offline_rep.runs.gin_state import capture_config, isolate_bindings
from offline_rep.runs.run_config import RunConfig
from offline_rep.runs.settings import RunSettings
from offline_rep.training.warm_start import get_inherited_bindings
from offline_rep.utils.checks import check_choice
from offline_rep.utils.device import select_device


def prepare_run(settings: RunSettings) -> str:
    """Checks the methods' names, and selects, prints and returns the run's device.

    Call it before opening a dataset, which can take minutes the first time.
    """
    check_choice("learner", settings.learner, LEARNERS.list_names())
    check_choice("encoder", settings.encoder, ENCODERS.list_names())
    parse_objective_names(settings.objective)
    device = select_device(settings.device, settings.num_devices)
    print(f"Device: {device}", file=sys.stderr)
    return device


def build_configured_agent(
    spec: DataSpec,
    settings: RunSettings,
    environment: Environment | None,
    parent_run_dir: str,
    rlds_fields: RldsFields | None = None,
) -> tuple[Agent, RunConfig]:
    """Builds a new run's agent, and returns it with the configuration that it used."""
    defaults = GinConfig({"Agent.frame_stack": environment.frame_stack} if environment else {})
    defaults |= settings.get_default_bindings() | get_inherited_bindings(parent_run_dir)
    with isolate_bindings(defaults):
        agent = build_agent(spec, settings)
        return agent, RunConfig(settings, capture_config(operative=True), rlds_fields)
