"""Checks that the online learners solve small tasks, and that offline ones improve on their data.

python benchmarks/control.py [--output_dir=runs/control]

Running it again skips finished runs.
"""

import runtime_setup  # noqa: F401

# isort: split
from pathlib import Path

from absl import app, flags

import offline_rep

OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/control", "The parent directory of the runs.")

ONLINE_OPTIONS = {
    "sac": {"env": "gym/Pendulum-v1", "num_steps": 10_000},
    "dqn": {"env": "gym/CartPole-v1", "num_steps": 40_000},
    "ppo": {"env": "gym/CartPole-v1", "num_steps": 500_000},
}
OFFLINE_LEARNERS = ("bc", "cql", "iql", "bcq", "fisher_brc")


def main(_: list[str]) -> None:
    output_directory = Path(OUTPUT_DIR.value)
    for learner, options in ONLINE_OPTIONS.items():
        result = offline_rep.train_online(
            output_directory / learner, learner=learner, encoder="mlp", **options
        )
        print(f"{learner} on {options['env']}: {result['returns']['test']['mean']:.0f}", flush=True)

    dataset_path = output_directory / "mixed"
    if not dataset_path.exists():
        offline_rep.collect(
            "gym/Pendulum-v1",
            dataset_path,
            output_directory / "sac",
            num_steps=40_000,
            checkpoints=["random", 30],
        )
    returns = offline_rep.open_dataset(dataset_path).steps.returns
    random_return, snapshot_return = returns.reshape(2, -1).mean(axis=1)
    print(
        f"Dataset return: {returns.mean():.0f}; random policy {random_return:.0f}, "
        f"SAC at 30% of training {snapshot_return:.0f}",
        flush=True,
    )
    for learner in OFFLINE_LEARNERS:
        result = offline_rep.train(
            output_directory / f"offline_{learner}",
            dataset=dataset_path,
            learner=learner,
            encoder="mlp",
            pretrain_updates=2000,
            num_updates=4000,
        )
        print(f"{learner}: {result['returns']['test']['mean']:.0f}", flush=True)


if __name__ == "__main__":
    app.run(main)
