"""Converts observations and actions between Gymnasium's spaces and flat arrays."""

from typing import Any

import numpy as np
import tree
from gymnasium import spaces

from offline_rep.core.specs import DEFAULT_FIELD, ActionSpace
from offline_rep.utils.errors import InputError


def convert_observation(space: spaces.Space, observation: Any) -> dict[str, np.ndarray]:
    """Returns one observation as fields. A Box keeps its shape, and other spaces are flattened."""
    if isinstance(space, spaces.Dict):
        return {name: _convert_field(space[name], observation[name]) for name in space}
    return {DEFAULT_FIELD: _convert_field(space, observation)}


def _convert_field(space: spaces.Space, value: Any) -> np.ndarray:
    if not isinstance(space, spaces.Box):
        return np.array(spaces.flatten(space, value), np.float32)
    is_image = space.dtype == np.uint8 and len(space.shape) == 3
    return np.array(value, np.uint8 if is_image else np.float32, ndmin=1)


def _to_nested_structure(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _to_nested_structure(subspace) for name, subspace in space.items()}
    return tuple(map(_to_nested_structure, space)) if isinstance(space, spaces.Tuple) else space


class ActionConverter:
    """Flattens a Gymnasium action space, which may be nested.

    Attributes:
        action_space: The continuous dimensions and discrete branches of all its leaves.
    """

    def __init__(self, space: spaces.Space, environment_name: str):
        self._structure = _to_nested_structure(space)
        low, high, branches = [], [], []
        for leaf in tree.flatten(self._structure):
            if isinstance(leaf, spaces.Box) and leaf.is_bounded() and leaf.dtype.kind == "f":
                low += leaf.low.ravel().tolist()
                high += leaf.high.ravel().tolist()
            elif isinstance(leaf, spaces.Discrete):
                branches.append(int(leaf.n))
            elif isinstance(leaf, spaces.MultiDiscrete):
                branches += leaf.nvec.ravel().tolist()
            elif isinstance(leaf, spaces.MultiBinary):
                branches += [2] * int(np.prod(leaf.shape))
            else:
                raise InputError(
                    f"Unsupported action space {leaf} in {environment_name}; expected Discrete, "
                    "MultiDiscrete, MultiBinary or a bounded float Box."
                )
        self.action_space = ActionSpace(tuple(branches), tuple(low), tuple(high))

    def to_gymnasium(self, action: np.ndarray) -> Any:
        """Returns one action, [width], as an element of the Gymnasium space."""
        continuous, discrete = map(iter, np.split(action, [self.action_space.num_continuous]))

        def read_leaf(leaf: Any) -> Any:
            source = continuous if isinstance(leaf, spaces.Box) else discrete
            values = np.fromiter(source, leaf.dtype, int(np.prod(leaf.shape)))
            return values.reshape(leaf.shape) + getattr(leaf, "start", 0)

        return tree.map_structure(read_leaf, self._structure)
