"""Generalised similarity functions (Mazoure et al. 2022)."""

from offline_rep.objectives.gsf.objective import LABEL_COLUMN, GeneralizedSimilarity

__all__ = ["LABEL_COLUMN", "GeneralizedSimilarity"]
