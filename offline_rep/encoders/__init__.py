"""Networks from observations to features."""

from offline_rep.encoders.base import ENCODERS
from offline_rep.utils.registry import import_modules

import_modules(__name__)

__all__ = ["ENCODERS"]
