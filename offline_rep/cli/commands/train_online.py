"""Train PPO, DQN or SAC in an environment. Repeat the command to resume, with new episodes."""

from pathlib import Path

from absl import flags

from offline_rep.cli import options, tables
from offline_rep.runs.online_settings import OnlineSettings


def define_flags(values: flags.FlagValues) -> None:
    options.define_required_string(values, "run_dir", "The run directory.")
    options.define_fields(values, OnlineSettings)
    options.define_gin(values)


def run(values: flags.FlagValues) -> None:
    from offline_rep.training.online.trainer import train_online

    options.apply_gin(values)
    settings = options.get_passed_fields(values, OnlineSettings)
    tables.print_result(train_online(values.run_dir, **settings))
    print(f"The result is in {Path(values.run_dir, 'result.json')}")
