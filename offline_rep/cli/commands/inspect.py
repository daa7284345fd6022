"""Audit a dataset: its counts, returns, levels, actions and pitfalls."""

import json

from absl import flags

from offline_rep.cli import options
from offline_rep.data.options import RldsFields

ARGUMENTS = ("DATASET",)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean("json", False, "Print one JSON object.", flag_values=values)
    flags.DEFINE_string(
        "contact_sheet", None, "Save a grid of frames in this PNG file.", flag_values=values
    )
    flags.DEFINE_integer(
        "dataset_size", None, "Audit the subset with this many transitions.", flag_values=values
    )
    options.define_fields(values, RldsFields)
    options.define_gin(values)


def run(values: flags.FlagValues, dataset: str) -> None:
    from offline_rep.data import inspection

    options.apply_gin(values)
    fields = RldsFields(**options.get_passed_fields(values, RldsFields))
    report = inspection.inspect(dataset, values.dataset_size, fields, values.contact_sheet)
    print(json.dumps(report, indent=1) if values.json else inspection.format_report(report))
