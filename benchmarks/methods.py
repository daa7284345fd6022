"""Checks that every method learns on the built-in data, and prints a Markdown table.

python benchmarks/methods.py [--output_dir=runs/methods --methods=cql+gsf,bc]

Running it again skips finished runs. Processes with the same --output_dir divide the runs.
"""

import runtime_setup  # noqa: F401

# isort: split
import contextlib
from pathlib import Path

import filelock
import tensorflow as tf
from absl import app, flags

import offline_rep
from offline_rep.utils.files import read_json

# The metric whose first and last values the table shows for each objective.
OBJECTIVE_METRICS = {
    "gsf": "accuracy",
    "cssc": "accuracy",
    "pse": "accuracy",
    "deepmdp": "loss",
    "vpn": "loss",
    "curl": "accuracy",
    "atc": "accuracy",
    "ats": "loss",
    "spr": "loss",
    "inverse": "accuracy",
    "icm": "loss",
}
LEARNERS = ("cql", "bc", "bcq", "iql", "fisher_brc", "dqn", "sac")

OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/methods", "The parent directory of the runs.")
METHODS = flags.DEFINE_list(
    "methods",
    [*(f"cql+{name}" for name in OBJECTIVE_METRICS), *LEARNERS],
    "LEARNER[+OBJECTIVE], ...",
)


def read_first_logged_value(run_dir: Path, tag: str) -> float:
    records = tf.data.TFRecordDataset(sorted(map(str, run_dir.glob("tensorboard/*"))))
    events = (tf.compat.v1.Event.FromString(record.numpy()) for record in records)
    values = (value for event in events for value in event.summary.value if value.tag == tag)
    return float(tf.make_ndarray(next(values).tensor))


def format_row(method: str, run_dir: Path) -> str:
    result = read_json(run_dir / "result.json")
    metrics, objective = result["metrics"], result["settings"]["objective"]
    summary = ""
    if metric_name := OBJECTIVE_METRICS.get(objective):
        tag = f"{objective}/{metric_name}"
        summary = f"{metric_name} {read_first_logged_value(run_dir, tag):.3g} → {metrics[tag]:.3g}"
        if random_accuracy := metrics.get(f"{objective}/chance"):
            summary += f" (chance {random_accuracy:.2g})"
    cells = [
        f"`{method}`",
        *(f"{result['returns'][split]['mean']:.1f}" for split in ("train", "test")),
        summary,
        f"{metrics['features/std']:.2f}",
        f"{metrics['features/effective_rank']:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main(_: list[str]) -> None:
    run_directories = {method: Path(OUTPUT_DIR.value, method) for method in METHODS.value}
    for method, run_dir in run_directories.items():
        learner, _, objective = method.partition("+")
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(f"{run_dir}.lock", timeout=0):
            if not (run_dir / "result.json").exists():
                offline_rep.train(
                    run_dir,
                    dataset="fruitbot-medium",
                    learner=learner,
                    objective=objective or "none",
                    encoder="impala_small",
                    pretrain_updates=1000 if learner == "fisher_brc" else 500,
                    num_updates=1000,
                )
    print("| Method | Train | Test | Objective metric | Feature std | Effective rank |")
    print("|---|---|---|---|---|---|")
    for method, run_dir in run_directories.items():
        if (run_dir / "result.json").exists():
            print(format_row(method, run_dir))


if __name__ == "__main__":
    app.run(main)
