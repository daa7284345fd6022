"""Write report.html, results.csv and table.tex about every run in a directory."""

from absl import flags

from offline_rep.cli import tables

ARGUMENTS = ("DIR",)


def define_flags(values: flags.FlagValues) -> None:
    """This command has no flags."""


def run(values: flags.FlagValues, directory: str) -> None:
    from offline_rep.reporting.report_writer import report

    result = report(directory)
    warnings = list(result.warnings)
    for section in result.sections:
        print(section.comparison.title)
        table = section.aggregates
        tables.print_table(table.header, table.rows + table.references)
        warnings += section.warnings
    for warning in warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {', '.join(map(str, result.files))}")
