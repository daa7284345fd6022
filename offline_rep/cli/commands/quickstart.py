"""Train CQL + GSF on the built-in fruitbot dataset, and compare it with two baselines."""

from pathlib import Path

from absl import flags

from offline_rep.cli import options, tables
from offline_rep.workflows.options import QUICKSTART_DIRECTORY


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "output_dir", QUICKSTART_DIRECTORY, "The output directory.", flag_values=values
    )
    options.define_device(values)


def run(values: flags.FlagValues) -> None:
    from offline_rep.workflows.quickstart import quickstart

    table = quickstart(values.output_dir, **options.get_passed_flags(values, ["device"]))
    rows = [(policy, means["train"], means["test"]) for policy, means in table.items()]
    tables.print_table(("Mean return", "Training levels", "Unseen levels"), rows)
    print(f"Learning curve:        {Path(values.output_dir, 'learning_curve.png')}")
    print(f"Its best unseen level: {Path(values.output_dir, 'unseen_level.gif')}")
