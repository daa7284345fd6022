"""Infers a dataset's action space, for the RLDS reader and for every importer.

The range comes from the options or from the dataset's spec. It never comes from the recorded
actions, which need not cover it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from offline_rep.core.specs import ActionSpace
from offline_rep.data.options import RldsFields, parse_numbers
from offline_rep.data.validation import find_action_error


class ActionComponent(NamedTuple):
    """One array of a possibly nested action, as the dataset describes it.

    Attributes:
        is_discrete: Whether the array holds indices.
        low: [size] inclusive lower bounds; -inf where the dataset records none.
        high: [size] inclusive upper bounds; inf where the dataset records none.
    """

    is_discrete: bool
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_bounds(
        cls,
        is_discrete: bool,
        shape: Sequence[int],
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
    ) -> Self:
        """Broadcasts the bounds to `shape`, and flattens them."""
        bounds = np.array([np.broadcast_to(bound, shape).ravel() for bound in (low, high)], float)
        # Some libraries record a missing bound as the limit of the dtype.
        dtype_limit = np.iinfo(np.int32).max if is_discrete else np.finfo(np.float32).max
        is_missing = np.abs(bounds) >= dtype_limit
        return cls(is_discrete, *np.where(is_missing, [[-np.inf], [np.inf]], bounds))

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())


def infer_action_space(components: Sequence[ActionComponent], options: RldsFields) -> ActionSpace:
    """Returns the action space from `options`, or else from the bounds of `components`.

    Continuous columns come first, and default to [-1, 1]. `num_actions` describes the last
    columns, so it can also mark float columns as discrete.

    Raises:
        ValueError: If the number of discrete actions is unknown, or an option has the wrong length.
    """
    if options.env and options.environment:
        return options.environment.spec.action_space
    low: list[float] = []
    high: list[float] = []
    for component in components:
        if not component.is_discrete:
            low += component.low.tolist() if component.is_bounded else [-1.0] * component.size
            high += component.high.tolist() if component.is_bounded else [1.0] * component.size

    width = sum(component.size for component in components)
    discrete_count = width - len(low)
    branches = options.branches or get_recorded_branches(components)
    if len(branches) == 1:
        branches *= discrete_count or 1
    if not discrete_count <= len(branches) <= width:
        raise ValueError(
            f"`num_actions={options.num_actions!r}` does not fit actions with {width} columns, of "
            f"which {discrete_count} are discrete. Pass one number, or one for each branch"
        )
    continuous_count = width - len(branches)
    return ActionSpace(
        tuple(branches),
        _override_bounds(low[:continuous_count], "action_low", options.action_low),
        _override_bounds(high[:continuous_count], "action_high", options.action_high),
    )


def get_recorded_branches(components: Sequence[ActionComponent]) -> list[int]:
    """Returns the number of choices in each discrete column, which must be bounded."""
    discrete = [component for component in components if component.is_discrete]
    if not all(component.is_bounded for component in discrete):
        raise ValueError(
            "it does not record the number of discrete actions. Pass `num_actions` or `env`"
        )
    return [int(size) for component in discrete for size in component.high - component.low + 1]


def check_action_range(actions: np.ndarray, action_space: ActionSpace) -> None:
    """Raises a ValueError that names the option to set if `actions` [T, width] are out of range."""
    if error := find_action_error(actions, action_space):
        option_names = "`action_low` and `action_high`" if action_space.low else "`num_actions`"
        raise ValueError(f"{error}. If the range is wrong, pass {option_names}")


def _override_bounds(defaults: list[float], name: str, value: object) -> tuple[float, ...]:
    if value is None:
        return tuple(defaults)
    bounds = parse_numbers(name, value, float)
    if len(bounds) not in (1, len(defaults)):
        raise ValueError(f"`{name}={value!r}` has {len(bounds)} numbers, not 1 or {len(defaults)}")
    return tuple(bounds * len(defaults) if len(bounds) == 1 else bounds)
