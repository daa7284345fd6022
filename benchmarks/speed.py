"""Compares update speed with d3rlpy and with the machine's peak FLOP rate. `make bench` runs it.

python benchmarks/speed.py --peer_python=PYTHON [--parts=peer,shapes,objectives,augmentations,...]
"""

import runtime_setup  # noqa: F401

# isort: split
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from absl import app, flags
from timing import Timer, make_timer, run_interleaved
from workloads import (
    count_flops,
    make_augmentation,
    make_gsf_labels,
    make_random_dataset,
    make_update_timer,
    open_procgen_dataset,
    prepare_peer_cases,
)

import offline_rep
from offline_rep import Agent, Batch
from offline_rep.augmentations import AUGMENTATIONS, AugmentationPipeline
from offline_rep.envs.factory import make_environment
from offline_rep.evaluation.policies import AgentPolicy
from offline_rep.evaluation.scoring import score_policy
from offline_rep.nn.rng import RandomStream
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.online_settings import OnlineSettings
from offline_rep.training.online.trainer import OnlineTrainer
from offline_rep.training.state import TrainingState

PEER_PYTHON = flags.DEFINE_string("peer_python", None, "A Python that has d3rlpy and PyTorch.")


def make_matmul_timer() -> tuple[Timer, float]:
    """Returns a timer of enough independent matmuls to saturate the machine, and their FLOPs."""
    has_gpu = bool(tf.config.list_logical_devices("GPU"))
    size, count = (8192, 8) if has_gpu else (1024, 4 * len(os.sched_getaffinity(0)))
    matrices = [tf.random.normal((size, size)) for _ in range(count)]
    multiply = tf.function(lambda inputs: [matrix @ matrix for matrix in inputs], autograph=False)
    return make_timer(lambda: multiply(matrices)[-1][0, 0]), 2.0 * size**3 * count


def time_against_peer(directory: Path) -> None:
    cases = prepare_peer_cases(directory, open_procgen_dataset())
    command = [PEER_PYTHON.value, Path(__file__).with_name("peer.py"), directory]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    matmul_timer, matmul_flops = make_matmul_timer()
    with subprocess.Popen(command, **pipes) as process:

        def time_peer(case: str, count: int) -> float:
            print(case, count, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        for case, (dataset, options) in cases.items():
            timers = {"peer": functools.partial(time_peer, case), "matmul": matmul_timer}
            timers["ours"] = make_update_timer(Agent(dataset.spec, **options), dataset)
            if options["encoder"] != "mlp":
                gin.bind_parameter("inputs.mixed_precision", True)
                timers["mixed"] = make_update_timer(Agent(dataset.spec, **options), dataset)
                gin.clear_config()
            seconds = run_interleaved(timers, rounds=7)
            flops = sum(count_flops(dataset, **options).values())
            peak_rate = matmul_flops / seconds["matmul"]
            print(
                f"{case}: {1000 * seconds['ours']:.1f} ms against {1000 * seconds['peer']:.1f}, "
                f"{seconds['peer'] / seconds['ours']:.2f} times as fast; {flops / 1e9:.1f} GFLOP "
                f"at {flops / seconds['ours'] / peak_rate:.0%} of {peak_rate / 1e9:.0f} GFLOP/s"
            )
            if "mixed" in seconds:
                print(f"  mixed precision: {seconds['peer'] / seconds['mixed']:.2f} times as fast")


def time_shapes(_: Path) -> None:
    procgen = open_procgen_dataset()
    cases = {
        "batch 256": (procgen, 256),
        "batch 32": (procgen, 32),
        "batch 1,024": (procgen, 1024),
        "84x84x9": (make_random_dataset((84, 84, 9), procgen.action_space), 256),
    }
    timers = {
        name: make_update_timer(Agent(dataset.spec), dataset, batch_size)
        for name, (dataset, batch_size) in cases.items()
    }
    seconds = run_interleaved(timers)
    rates = {name: sum(count_flops(*cases[name]).values()) / seconds[name] for name in cases}
    for name, rate in rates.items():
        print(f"{name}: {rate / 1e9:.0f} GFLOP/s, {rate / rates['batch 256']:.2f} of batch 256")


def time_objectives(_: Path) -> None:
    dataset = open_procgen_dataset()
    labels = make_gsf_labels(dataset)
    baseline_timer = make_update_timer(Agent(dataset.spec), dataset)
    baseline_flops = count_flops(dataset)["convolutions"]
    for name in offline_rep.OBJECTIVES.list_names():
        timer = make_update_timer(Agent(dataset.spec, objective=name), dataset, annotations=labels)
        seconds = run_interleaved({"baseline": baseline_timer, "joint": timer}, seconds=0.5)
        time_ratio = seconds["joint"] / seconds["baseline"]
        flops = count_flops(dataset, annotations=labels, objective=name)["convolutions"]
        flop_ratio = flops / baseline_flops
        print(
            f"{name}: {time_ratio:.2f} times CQL's time, {flop_ratio:.2f} times its convolution "
            f"FLOPs; ratio {time_ratio / flop_ratio:.2f}"
        )


def time_augmentations(_: Path) -> None:
    dataset = open_procgen_dataset()
    agent = Agent(dataset.spec)
    batch = next(offline_rep.sample_batches(dataset, agent.window()))

    def make_augmentation_timer(name: str) -> Timer:
        pipeline = AugmentationPipeline([make_augmentation(name)], dataset.spec)

        @tf.function(autograph=False)
        def augment(batch: Batch, step: tf.Tensor) -> Any:
            random = RandomStream(0, step)
            observation = pipeline.augment_sequences(batch, random).observation
            return [pipeline(frames, random.fork(offset)) for offset, frames in observation.items()]

        return make_timer(lambda: augment(batch, agent.step)[0]["observation"][0, 0])

    timers = {name: make_augmentation_timer(name) for name in AUGMENTATIONS.list_names()}
    seconds = run_interleaved(timers | {"update": make_update_timer(agent, dataset)}, seconds=0.1)
    for name in timers:
        print(f"{name}: {seconds[name] / seconds['update']:.1%} of an update")


def time_evaluation(_: Path) -> None:
    environment = make_environment("procgen/fruitbot")

    def run_sequentially(agent: Agent, levels: range) -> int:
        step_count, env_ids = 0, np.arange(1)
        for level in levels:
            vector_env = environment.make_vector_env([level])
            time_step = vector_env.reset(env_ids)
            while not time_step.done[0]:
                time_step = vector_env.step(env_ids, agent.act(time_step.observation).numpy())
                step_count += 1
        return step_count

    def run_batched(agent: Agent, levels: range) -> int:
        episodes = score_policy(environment, AgentPolicy(agent, 0), levels)["episodes"]
        return sum(episode["length"] for episode in episodes)

    for encoder in ("impala", "impala_small"):
        agent, rates = Agent(environment.spec, encoder=encoder), []
        for run_levels in (run_sequentially, run_batched):
            run_levels(agent, range(3))  # Traces the policy.
            start_time = time.perf_counter()
            rates.append(run_levels(agent, range(250, 350)) / (time.perf_counter() - start_time))
        print(f"{encoder}: {rates[1]:,.0f} steps/s, {rates[1] / rates[0]:.1f} times sequential")


def time_ppo(directory: Path) -> None:
    """Overhead is the time spent outside the environment, the policy and the updates."""
    call_seconds: list[float] = []

    def wrap_with_timing(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start_time = time.perf_counter()
            result = function(*arguments)
            call_seconds.append(time.perf_counter() - start_time)
            return result

        return call

    for encoder in ("impala", "impala_small"):
        settings = OnlineSettings.from_options({"env": "procgen/fruitbot", "encoder": encoder})
        loop = OnlineTrainer(RunDirectory(directory), settings).make_loop(TrainingState())
        list(loop.run_iteration())  # Traces the graphs.
        vector_env, agent = loop.collector.vector_env, loop.agent
        for instance, method_name in (
            (vector_env, "step"),
            (vector_env, "reset"),
            (agent.actor, "step"),
            (agent, "update_on_batch"),
        ):
            setattr(instance, method_name, wrap_with_timing(getattr(instance, method_name)))
        call_seconds.clear()
        iteration_count, start_time = 2, time.perf_counter()
        for _ in range(iteration_count):
            list(loop.run_iteration())
        seconds = time.perf_counter() - start_time
        rate = iteration_count * settings.steps_per_iteration / seconds
        print(f"{encoder}: {rate:,.0f} steps/s, {1 - sum(call_seconds) / seconds:.1%} overhead")


def time_start_up(directory: Path) -> None:
    open_procgen_dataset()  # Fills the cache.
    train = "train --dataset=fruitbot-medium --dataset_size=20000 --num_updates=1 --eval_episodes=0"
    for arguments in ("--help", "train --lerner=cql", f"{train} --run_dir=run"):
        command = [sys.executable, "-m", "offline_rep", *arguments.split()]
        start_time = time.perf_counter()
        process = subprocess.run(command, cwd=directory, capture_output=True)
        seconds = time.perf_counter() - start_time
        print(f"{arguments[:20]}: status {process.returncode} after {seconds:.2f} s")


BENCHMARKS = {
    "peer": time_against_peer,
    "shapes": time_shapes,
    "objectives": time_objectives,
    "augmentations": time_augmentations,
    "evaluation": time_evaluation,
    "ppo": time_ppo,
    "start_up": time_start_up,
}
PARTS = flags.DEFINE_list("parts", list(BENCHMARKS), "What to time.")


def main(_: list[str]) -> None:
    tf.get_logger().setLevel("ERROR")  # Building many agents triggers the retracing warning.
    for name in PARTS.value:
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[name](Path(directory))


if __name__ == "__main__":
    app.run(main)
