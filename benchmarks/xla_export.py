"""Writes updates as XLA programs, for xla_replay.py to run on a GPU that has no TensorFlow.

python benchmarks/xla_export.py DIRECTORY [--parts=peer,objectives,learners,encoders,augmentations]

PART/NAME.pb is a program. PART/NAME.npz holds its inputs, and the metrics that the uncompiled
graph gives for them.
"""

import runtime_setup  # noqa: F401

# isort: split
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from absl import app, flags
from workloads import (
    make_augmentation,
    make_gsf_labels,
    make_random_dataset,
    open_procgen_dataset,
    prepare_peer_cases,
)

import offline_rep
from offline_rep.augmentations import AUGMENTATIONS
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import Sampler
from offline_rep.encoders import ENCODERS

Cases = Iterator[tuple[str, Dataset, dict[str, Any]]]  # A name, the data and the agent's options.

PROCGEN_SIZE = 2_000


def generate_peer_cases(directory: Path) -> Cases:
    cases = prepare_peer_cases(directory, open_procgen_dataset(PROCGEN_SIZE))
    for name, (dataset, options) in cases.items():
        yield name, dataset, options
        if options["encoder"] != "mlp":
            gin.bind_parameter("inputs.mixed_precision", True)
            yield f"{name}, mixed", dataset, options
            gin.clear_config()


def generate_objective_cases(_: Path) -> Cases:
    for name in ("none", *offline_rep.OBJECTIVES.list_names()):
        yield name, open_procgen_dataset(PROCGEN_SIZE), {"objective": name}


def generate_learner_cases(_: Path) -> Cases:
    spaces = {
        "discrete": offline_rep.ActionSpace.discrete(15),
        "continuous": offline_rep.ActionSpace.continuous([-1] * 6, [1] * 6),
    }
    for kind, space in spaces.items():
        for name in offline_rep.LEARNERS.list_names():
            if (name, kind) not in (("dqn", "continuous"), ("sac", "discrete")):
                options = {"learner": name, "encoder": "mlp"}
                yield f"{kind} {name}", make_random_dataset((17,), space), options


def generate_encoder_cases(_: Path) -> Cases:
    gin.bind_parameter("entity.mask_field", "")
    images = open_procgen_dataset(PROCGEN_SIZE)
    entities = make_random_dataset((8, 6), images.action_space)
    for name in ENCODERS.list_names():
        if name != "mlp":  # The learner cases cover it.
            yield name, entities if name == "entity" else images, {"learner": "bc", "encoder": name}


def generate_augmentation_cases(_: Path) -> Cases:
    for name in AUGMENTATIONS.list_names():
        yield name, open_procgen_dataset(PROCGEN_SIZE), {"augmentations": [make_augmentation(name)]}


def export_update(path: Path, dataset: Dataset, options: dict[str, Any]) -> None:
    compiled, uncompiled = (
        offline_rep.Agent(dataset.spec, jit_compile=xla, **options) for xla in (True, False)
    )
    size = len(dataset.steps)
    annotations = make_gsf_labels(dataset) | {
        name: -np.linspace(1, 3, size, dtype=np.float32)
        for name in ("log_prob", "value", "advantage")
    }
    arguments = ("both", compiled.pretrained_method_names)
    windows = Sampler(dataset, compiled.window(*arguments), 256, annotations=annotations)(0)
    batch = tf.nest.map_structure(tf.constant, windows)
    update = compiled.update_on_batch
    program = update.experimental_get_compiler_ir(batch, *arguments)(stage="hlo_serialized")
    path.with_suffix(".pb").write_bytes(program)

    # The program's inputs are the batch and then the captured tensors, with variables by value.
    variables = [*compiled.get_state().values(), compiled.finite]
    variables_by_handle = {variable.handle.ref(): variable for variable in variables}
    captured = update.get_concrete_function(batch, *arguments).captured_inputs
    inputs = [
        *tf.nest.flatten(batch),
        *(variables_by_handle.get(tensor.ref(), tensor) for tensor in captured),
    ]
    metrics = dict(sorted(uncompiled.update_on_batch(batch, *arguments).items()))
    np.savez(
        path,
        *(tensor.numpy() for tensor in inputs),
        names=list(metrics),
        metrics=list(metrics.values()),
    )


CASE_GENERATORS = {
    "peer": generate_peer_cases,
    "objectives": generate_objective_cases,
    "learners": generate_learner_cases,
    "encoders": generate_encoder_cases,
    "augmentations": generate_augmentation_cases,
}
PARTS = flags.DEFINE_list("parts", list(CASE_GENERATORS), "What to export.")


def main(arguments: list[str]) -> None:
    tf.get_logger().setLevel("ERROR")  # Building many agents triggers the retracing warning.
    for part in PARTS.value:
        directory = Path(arguments[1], part)
        directory.mkdir(parents=True, exist_ok=True)
        for name, dataset, options in CASE_GENERATORS[part](directory):
            export_update(directory / name, dataset, options)
            print(part, name, flush=True)


if __name__ == "__main__":
    app.run(main)
