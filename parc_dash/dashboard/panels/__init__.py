"""Every panel of every page. A docstring here is the "how to read this" that users see."""

from parc_dash.dashboard.panels import (
    configuration,
    dynamics,
    explorer,
    lessons,
    summaries,
    user_data,
)
from parc_dash.dashboard.panels.base import PANELS

__all__ = [
    "PANELS",
    "drift",
    "equations",
    "explorer",
    "mechanism",
    "moving",
    "own_data",
    "teaching",
    "tuning",
    "words",
]
