"""Representation objectives: losses that shape the encoder."""

from offline_rep.objectives.base import (
    OBJECTIVES,
    Objective,
    build_objectives,
    parse_objective_names,
)
from offline_rep.utils.registry import import_modules

import_modules(__name__)

__all__ = ["OBJECTIVES", "Objective", "build_objectives", "parse_objective_names"]
