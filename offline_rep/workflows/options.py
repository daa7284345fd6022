"""The workflows' options, in a module that the command line can import without TensorFlow."""

import dataclasses
from collections.abc import Sequence

from offline_rep.runs.directory import SNAPSHOT_PERCENTS
from offline_rep.utils.checks import check_choice, check_integer, check_number
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike
from offline_rep.utils.options import declare_option

RANDOM_POLICY = "random"
QUICKSTART_DIRECTORY = "quickstart"


@dataclasses.dataclass(frozen=True)
class CollectOptions:
    """The behaviour policy and the amount of data. See `collect`."""

    policy: PathLike = declare_option("'random', or a run directory.", RANDOM_POLICY)  # noqa: RUF009
    num_steps: int = declare_option("The number of transitions to store.", 100_000)
    seed: int = declare_option("Fixes the levels and the actions.", 0)
    initial_epsilon: float = declare_option("The probability of a uniform action at first.", 0.1)
    final_epsilon: float = declare_option("The probability of a uniform action at the end.", 0.001)
    checkpoints: Sequence[int | str] = declare_option(
        "Mix the policies at these percentages of an online run, such as random,50,100.", ()
    )

    def __post_init__(self) -> None:
        check_integer("num_steps", self.num_steps, max(len(self.checkpoints), 1), 10**9)
        check_number("initial_epsilon", self.initial_epsilon, 0.0, 1.0)
        check_number("final_epsilon", self.final_epsilon, 0.0, 1.0)
        if self.checkpoints and self.policy == RANDOM_POLICY:
            raise InputError("`checkpoints` needs `policy` to be the directory of an online run.")
        for name in self.checkpoints:
            check_choice("checkpoint", str(name), [RANDOM_POLICY, *map(str, SNAPSHOT_PERCENTS)])

    @property
    def epsilon(self) -> tuple[float, float]:
        return self.initial_epsilon, self.final_epsilon
