"""Times d3rlpy's updates. xla_replay.py imports it, and speed.py starts it as a subprocess.

It must run on Python 3.12 without TensorFlow. As a subprocess, it reads lines that hold a case's
name and a number of updates, and answers each with the mean seconds per update.
"""

import contextlib
import dataclasses
import functools
import io
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

with contextlib.redirect_stderr(io.StringIO()):  # Gym prints a notice.
    import d3rlpy

BATCH_SIZE = 256


class Residual(nn.Sequential):
    def __init__(self, width: int):
        convolutions = [nn.Conv2d(width, width, 3, padding=1) for _ in range(2)]
        super().__init__(nn.ReLU(), convolutions[0], nn.ReLU(inplace=True), convolutions[1])

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps + super().forward(maps)


class Impala(d3rlpy.models.torch.Encoder):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, width in ((3, 16), (16, 32), (32, 32)):
            layers += [nn.Conv2d(in_channels, width, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
            layers += [Residual(width), Residual(width)]
        self.layers = nn.Sequential(
            *layers, nn.ReLU(), nn.Flatten(), nn.Linear(2048, 256), nn.ReLU()
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images.contiguous(memory_format=torch.channels_last))


@dataclasses.dataclass
class ImpalaFactory(d3rlpy.models.EncoderFactory):
    def create(self, observation_shape: Any) -> Impala:
        return Impala()

    @staticmethod
    def get_type() -> str:
        return "impala"


def make_config(case: str) -> Any:
    algorithms = d3rlpy.algos
    pixel_options = {
        "batch_size": BATCH_SIZE,
        "encoder_factory": ImpalaFactory(),
        "observation_scaler": d3rlpy.preprocessing.PixelObservationScaler(),
    }
    # As deep as our encoder and heads together.
    mlp_factory = d3rlpy.models.VectorEncoderFactory([256, 256, 256])
    vector_options = {
        "batch_size": BATCH_SIZE,
        "actor_encoder_factory": mlp_factory,
        "critic_encoder_factory": mlp_factory,
    }
    return {
        "cql": algorithms.DiscreteCQLConfig(**pixel_options),
        "bc": algorithms.DiscreteBCConfig(**pixel_options),
        "bcq": algorithms.DiscreteBCQConfig(**pixel_options),
        # d3rlpy samples 3 sets of 7 actions, against our 2 sets of 10. Its alpha stays fixed.
        "vector cql": algorithms.CQLConfig(
            **vector_options, n_action_samples=7, alpha_learning_rate=0.0
        ),
        "vector iql": algorithms.IQLConfig(**vector_options, value_encoder_factory=mlp_factory),
    }[case]


@functools.cache
def build_algorithm(directory: Path, case: str, compiled: bool = False) -> tuple[Any, Any]:
    data = dict(np.load(f"{directory}/{'vectors' if 'vector' in case else 'pixels'}.npz"))
    if data["observations"].ndim == 4:
        data["observations"] = np.ascontiguousarray(data["observations"].transpose(0, 3, 1, 2))
    dataset = d3rlpy.dataset.MDPDataset(**data)
    config = dataclasses.replace(make_config(case), compile_graph=compiled)
    algorithm = config.create(device=torch.cuda.is_available())
    algorithm.build_with_dataset(dataset)
    return algorithm, dataset


def make_device_update(directory: Path, case: str, compiled: bool) -> Callable[[], Any]:
    """Returns an update on a batch that stays on the GPU, using TensorFloat-32 as XLA does."""
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    algorithm, dataset = build_algorithm(directory, case, compiled)
    batch = d3rlpy.torch_utility.TorchMiniBatch.from_batch(
        dataset.sample_transition_batch(BATCH_SIZE),
        gamma=algorithm.gamma,
        compute_returns_to_go=False,
        device=algorithm.impl.device,
        observation_scaler=algorithm.observation_scaler,
    )
    steps = itertools.count()
    return lambda: algorithm.impl.update(batch, next(steps))


if __name__ == "__main__":
    for line in sys.stdin:
        name, _, count = line.rpartition(" ")
        with contextlib.redirect_stdout(io.StringIO()):  # Discards d3rlpy's log.
            algorithm, dataset = build_algorithm(Path(sys.argv[1]), name)
            start_time = time.perf_counter()
            for _ in range(int(count)):
                algorithm.update(dataset.sample_transition_batch(BATCH_SIZE))
        print((time.perf_counter() - start_time) / int(count), flush=True)
