"""Prints results as tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Prints floats with two decimals, and None as an empty cell."""
    import rich.box
    import rich.console
    import rich.table

    columns = (rich.table.Column(name, overflow="fold") for name in header)
    table = rich.table.Table(*columns, box=rich.box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_format_cell, row))
    rich.console.Console(markup=False).print(table)


def print_result(result: Mapping[str, Any]) -> None:
    """Prints a run's returns, or its held-out losses."""
    if returns := result["returns"]:
        rows = [
            (split, scores["mean"], scores["normalized"], len(scores["episodes"]))
            for split, scores in returns.items()
        ]
        print_table(("Levels", "Mean return", "Normalised", "Episodes"), rows)
    if losses := result.get("held_out_losses"):
        print_table(
            ("Held-out metric", "Value"), [(name, f"{value:.4g}") for name, value in losses.items()]
        )


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.2f}" if isinstance(value, float) else str(value)
