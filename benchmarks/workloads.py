"""The datasets and updates that the speed benchmarks run, and their FLOP counts."""

from pathlib import Path
from typing import Any

import numpy as np
from timing import Timer, make_timer

import offline_rep
from offline_rep import ActionSpace, Agent, Episode
from offline_rep.augmentations import AUGMENTATIONS, Augmentation
from offline_rep.data.dataset import Dataset
from offline_rep.objectives.gsf.objective import LABEL_COLUMN

EPISODE_LENGTH = 200


def make_update_timer(
    agent: Agent, dataset: Dataset, batch_size: int = 256, **options: Any
) -> Timer:
    """Times updates as a run makes them, including sampling and augmentation."""
    frozen = agent.pretrained_method_names
    batches = offline_rep.sample_batches(
        dataset, agent.window("both", frozen), batch_size, **options
    )
    metric_name = f"{agent.learner_name}/loss"
    return make_timer(lambda: agent.update_step(batches, "both", frozen)[metric_name])


def open_procgen_dataset(size: int = 20_000) -> Dataset:
    return offline_rep.open_dataset("fruitbot-medium", size)


def make_random_dataset(
    shape: tuple[int, ...], action_space: ActionSpace, episode_count: int = 20
) -> Dataset:
    """Observations are uint8 images if `shape` has three axes, and float32 otherwise."""
    generator = np.random.default_rng(0)

    def make_episode() -> Episode:
        frames_shape = (EPISODE_LENGTH + 1, *shape)
        frames = (
            generator.integers(256, size=frames_shape, dtype=np.uint8)
            if len(shape) == 3
            else generator.normal(size=frames_shape).astype(np.float32)
        )
        rewards = generator.random(EPISODE_LENGTH, np.float32)
        actions = action_space.sample(generator, EPISODE_LENGTH)
        return Episode({"observation": frames}, actions, rewards, terminated=True)

    return Dataset.from_episodes([make_episode() for _ in range(episode_count)], action_space)


def make_gsf_labels(dataset: Dataset) -> dict[str, np.ndarray]:
    """Returns arbitrary one-hot labels [N, 5], which a run would compute with the task critics."""
    return {LABEL_COLUMN: np.eye(5, dtype=np.float32)[np.arange(len(dataset.steps)) % 5]}


def make_augmentation(name: str) -> Augmentation:
    options = {"size": 48} if name == "resize_and_crop" else {}
    return AUGMENTATIONS[name](**options)


def prepare_peer_cases(
    directory: Path, pixels: Dataset
) -> dict[str, tuple[Dataset, dict[str, Any]]]:
    """Writes peer.py's data to `directory`, and returns each case's dataset and `Agent` options."""
    vectors = make_random_dataset((17,), ActionSpace.continuous([-1] * 6, [1] * 6))
    _save_for_peer(pixels, directory / "pixels")
    _save_for_peer(vectors, directory / "vectors")
    return {
        name: (pixels, {"learner": name, "encoder": "impala"}) for name in ("cql", "bc", "bcq")
    } | {
        f"vector {name}": (vectors, {"learner": name, "encoder": "mlp"}) for name in ("cql", "iql")
    }


def _save_for_peer(dataset: Dataset, path: Path) -> None:
    steps = dataset.steps
    offsets = np.arange(len(steps)) - steps.first_step[steps.episode]
    np.savez(
        path,
        observations=dataset.frames["observation"][dataset.first_frame[steps.episode] + offsets],
        actions=steps.action.astype(int) if dataset.action_space.branches else steps.action,
        rewards=steps.reward,
        terminals=offsets == steps.length[steps.episode] - 1,
    )


def count_flops(
    dataset: Dataset, batch_size: int = 256, annotations: Any = None, **options: Any
) -> dict[str, float]:
    """Returns the FLOPs of one update's 'convolutions' and 'matmuls', excluding unused ones."""
    agent = Agent(dataset.spec, jit_compile=True, **options)  # With XLA, the graph has no shards.
    arguments = ("both", agent.pretrained_method_names)
    batches = offline_rep.sample_batches(
        dataset, agent.window(*arguments), batch_size, annotations=annotations
    )
    graph = agent.update_on_batch.get_concrete_function(batches.element_spec, *arguments).graph
    used_ops, stack = set(), [output.op for output in graph.outputs] + list(graph.control_outputs)
    while stack:
        if (op := stack.pop()) not in used_ops:
            used_ops.add(op)
            stack += [tensor.op for tensor in op.inputs]
    return {
        "convolutions": sum(map(_count_convolution_flops, used_ops)),
        "matmuls": sum(map(_count_matmul_flops, used_ops)),
    }


def _count_matmul_flops(op: Any) -> float:
    if op.type not in ("MatMul", "BatchMatMulV2"):
        return 0.0
    is_transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
    inner_size = op.inputs[0].shape[-2 if is_transposed else -1]
    return 2.0 * op.outputs[0].shape.num_elements() * inner_size


def _count_convolution_flops(op: Any) -> float:
    match op.type:
        case "Conv2D":
            output_maps, kernel = op.outputs[0], op.inputs[1]
        case "Conv2DBackpropInput":
            output_maps, kernel = op.inputs[2], op.inputs[1]
        case "Conv2DBackpropFilter":
            output_maps, kernel = op.inputs[2], op.outputs[0]
        case _:
            return 0.0
    return 2.0 * output_maps.shape[:3].num_elements() * kernel.shape.num_elements()
