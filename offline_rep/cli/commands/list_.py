"""List the learners, objectives, encoders, augmentations, datasets, environments and presets."""

from absl import flags

from offline_rep.cli import options, tables


def define_flags(values: flags.FlagValues) -> None:
    options.define_gin(values)


def run(values: flags.FlagValues) -> None:
    from offline_rep.workflows.catalog import build_catalog

    options.apply_gin(values)
    for category, entries in build_catalog().items():
        tables.print_table((category, ""), entries.items())
