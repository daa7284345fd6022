"""Evaluate a run's encoder without RL, and compare it with its initial weights."""

from absl import flags

from offline_rep.cli import options, tables


def define_flags(values: flags.FlagValues) -> None:
    options.define_required_string(values, "run_dir", "The run directory.")
    flags.DEFINE_string(
        "dataset", None, "The dataset to probe on. Default: the run's.", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    from offline_rep.evaluation.probes import probe
    from offline_rep.runs.result import PROBE_TITLES

    result = probe(values.run_dir, values.dataset)
    rows = [
        (title, result["encoder"].get(name), result["random_encoder"].get(name))
        for name, title in PROBE_TITLES.items()
        if name in result["encoder"]
    ]
    tables.print_table(("Probe", "This encoder", "Random encoder"), rows)
