"""Converts a layout's action arrays to the column order of `ActionSpace`."""

import math
from collections.abc import Sequence

import numpy as np

from offline_rep.core.specs import ActionSpace
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.rlds.action_space import (
    ActionComponent,
    check_action_range,
    get_recorded_branches,
    infer_action_space,
)


class ActionConverter:
    """Concatenates the components of actions.

    Attributes:
        action_space: The constructor's argument, or else inferred from `components` and `options`.
    """

    def __init__(
        self,
        components: Sequence[ActionComponent],
        options: ImportOptions,
        action_space: ActionSpace | None = None,
    ):
        self._components = components
        self._is_range_adjustable = not (action_space or options.environment)
        self.action_space = action_space or infer_action_space(components, options)
        if options.environment and not self._matches_components():
            raise ValueError(f"its actions are not those of {options.env}. Check `env`")

    def _matches_components(self) -> bool:
        if sum(component.size for component in self._components) != self.action_space.width:
            return False
        if not all(component.is_bounded for component in self._components):
            return True
        return tuple(get_recorded_branches(self._components)) == self.action_space.branches

    def convert_actions(self, arrays: Sequence[np.ndarray], length: int) -> np.ndarray:
        """Returns [length, width] float32 actions, given a [length, ...] array per component."""
        continuous, discrete = [], []
        for component, array in zip(self._components, arrays, strict=True):
            shape = (length, component.size)
            if array.shape[:1] != (length,) or math.prod(array.shape[1:]) != component.size:
                raise ValueError(f"actions has shape {array.shape}, not {shape}")
            if component.is_discrete:
                first_index = np.where(np.isfinite(component.low), component.low, 0)
                discrete.append(array.reshape(shape) - first_index)
            else:
                continuous.append(array.reshape(shape))
        actions = np.concatenate([*continuous, *discrete], axis=1).astype(np.float32)
        if self._is_range_adjustable:  # Otherwise, `validate_episodes` reports a bad action.
            check_action_range(actions, self.action_space)
        return actions
