"""Convert gen_dgrl, TF-Agents, Minari, D4RL or V-D4RL data to RLDS.

SOURCE is a file or directory, whose layout is detected, or anything that `train` takes as a
dataset. It is not modified.
"""

from absl import flags

from offline_rep.cli import options
from offline_rep.data.importers.options import ImportOptions
from offline_rep.workflows.importing import import_dataset

ARGUMENTS = ("SOURCE",)


def define_flags(values: flags.FlagValues) -> None:
    options.define_required_string(
        values, "output", "A new or empty directory for the RLDS dataset."
    )
    options.define_fields(values, ImportOptions)
    options.define_gin(values)


def run(values: flags.FlagValues, source: str) -> None:
    options.apply_gin(values)
    output = import_dataset(
        source, values.output, **options.get_passed_fields(values, ImportOptions)
    )
    print(f"Wrote {output}.")
