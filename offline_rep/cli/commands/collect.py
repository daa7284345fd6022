"""Record a dataset from a random or trained policy, on the training levels.

The environment's settings default to those that the policy was trained with.
"""

from absl import flags

from offline_rep.cli import options
from offline_rep.envs.options import EnvironmentOptions
from offline_rep.workflows.options import CollectOptions


def define_flags(values: flags.FlagValues) -> None:
    options.define_fields(values, EnvironmentOptions)
    options.require_flag(values, "env")
    options.define_required_string(
        values, "output", "A new directory for RLDS, or a new .trace file."
    )
    options.define_fields(values, CollectOptions)
    options.define_gin(values)


def run(values: flags.FlagValues) -> None:
    from offline_rep.workflows.collection import collect

    options.apply_gin(values)
    collect(**options.get_passed_flags(values, set(values) - {"gin_file", "gin_param"}))
    print(f"Stored {values.num_steps:,} transitions in {values.output}")
