"""Train an agent on a dataset, and score it. Repeat the command to resume."""

from pathlib import Path

from absl import flags

from offline_rep.cli import options, tables
from offline_rep.data.options import RldsFields
from offline_rep.runs.settings import OfflineSettings


def define_flags(values: flags.FlagValues) -> None:
    options.define_required_string(values, "run_dir", "The run directory.")
    flags.DEFINE_string(
        "shared_dir",
        None,
        "A cache of pre-training and features, for several runs.",
        flag_values=values,
    )
    options.define_fields(values, OfflineSettings)
    options.define_fields(values, RldsFields)
    options.define_gin(values)


def run(values: flags.FlagValues) -> None:
    from offline_rep.training.offline.trainer import train

    options.apply_gin(values)
    fields = options.get_passed_fields(values, RldsFields)
    settings = options.get_passed_fields(values, OfflineSettings)
    tables.print_result(train(values.run_dir, values.shared_dir, **fields, **settings))
    print(f"The result is in {Path(values.run_dir, 'result.json')}")
