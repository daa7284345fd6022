"""Copies the reference study's report into docs/results.md, and draws the README's image.

python benchmarks/publish.py runs/reference
"""

import base64
import re
import shutil
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import offline_rep
from offline_rep.data.traces.trace import list_built_in_traces, read_trace
from offline_rep.envs.base import LEVELS
from offline_rep.envs.episode_runner import run_episodes
from offline_rep.evaluation.random_policy import make_random_policy
from offline_rep.reporting.tables import Table

DOCS = Path(__file__).parents[1] / "docs"


def format_markdown(table: Table) -> str:
    references = [[f"*{name}*", *cells] for name, *cells in table.references]
    rows = [table.header, ["---"] * len(table.header), *table.rows, *references]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"## {table.title}\n\n{table.caption}\n\n{lines}\n"


def copy_report(grid_directory: Path) -> None:
    report = offline_rep.report(grid_directory)
    (section,) = report.sections
    if report.warnings or not section.intervals:
        sys.exit(f"The study is incomplete: {report.warnings}")
    svg = base64.b64decode(section.intervals.data_uri.partition(",")[2])
    (DOCS / "results.svg").write_bytes(svg)
    shutil.copy(grid_directory / "results.csv", DOCS)
    parts = [f"*{warning}*\n" for warning in section.warnings]
    parts += [f"![{section.intervals.caption}](results.svg)\n"]
    tables = (section.aggregates, section.improvements, section.per_task[0], section.probes)
    parts += map(format_markdown, tables)
    page = DOCS / "results.md"
    before, start, _, end, after = re.split("(<!-- .* -->\n)", page.read_text("utf-8"))
    page.write_text("".join([before, start, "\n".join(["", *parts, ""]), end, after]), "utf-8")


def draw_games() -> None:
    """Draws, for each built-in dataset, two training levels above two test levels."""
    figure = Figure(figsize=(9, 2.55), layout="constrained")
    traces = list_built_in_traces()
    for column, (name, path) in zip(figure.subplots(2, len(traces)).T, traces.items(), strict=True):
        environment = read_trace(path).environment
        column[0].set_title(name, size=10)
        for axes, split in zip(column, ("train", "test"), strict=True):
            policy = make_random_policy(environment.spec.action_space, 0)
            episodes = run_episodes(
                environment, policy, LEVELS[split][:2], max_lengths=np.full(2, 40)
            )
            frames = [episode.observations["observation"][-2] for episode in episodes]
            axes.imshow(np.hstack(frames), interpolation="nearest")
            axes.set(xticks=[], yticks=[])
    figure.axes[0].set_ylabel("Trained on")
    figure.axes[len(traces)].set_ylabel("Scored on")
    figure.savefig(DOCS / "games.png", dpi=120)


if __name__ == "__main__":
    draw_games()
    copy_report(Path(sys.argv[1]))
