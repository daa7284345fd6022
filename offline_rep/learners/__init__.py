"""Learners: the methods that choose actions."""

from offline_rep.learners.base import LEARNERS, Learner, build_learner
from offline_rep.utils.registry import import_modules

import_modules(__name__)

__all__ = ["LEARNERS", "Learner", "build_learner"]
