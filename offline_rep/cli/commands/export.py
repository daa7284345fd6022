"""Save a run's encoder and policy as SavedModels."""

from absl import flags

from offline_rep.cli import options


def define_flags(values: flags.FlagValues) -> None:
    options.define_required_string(values, "run_dir", "The run directory.")
    flags.DEFINE_string(
        "output_dir", None, "A new directory. Default: RUN_DIR/export.", flag_values=values
    )
    options.define_action_rule(values)


def run(values: flags.FlagValues) -> None:
    from offline_rep.workflows.exporting import export

    output_directory = export(**values.flag_values_dict())
    print(f"Wrote {output_directory / 'encoder'} and {output_directory / 'policy'}")
