"""Predict critical transitions with a parameter-aware reservoir computer, and see why it works."""

lazy from parc_dash.api import (
    find_boundary,
    find_transitions,
    forecast,
    preset,
    score,
    score_map,
    train,
    tune,
    watch,
)
lazy from parc_dash.datasets.simulation import simulate
lazy from parc_dash.early_warning.results import Watch
lazy from parc_dash.exceptions import ParcError
lazy from parc_dash.forecasting.results import Forecast
lazy from parc_dash.inference.outcomes import Transition
lazy from parc_dash.io.options import Question
lazy from parc_dash.io.reading import Reading, ReadingWarning, read
lazy from parc_dash.models.delay_line import DelayLine
lazy from parc_dash.models.echo_state.radius_scan import lyapunov
lazy from parc_dash.models.echo_state.reservoir import Hyperparameters
lazy from parc_dash.models.model import Model
lazy from parc_dash.models.next_generation import NextGeneration
lazy from parc_dash.models.plane import PlaneModel
lazy from parc_dash.models.serialization import load, save
lazy from parc_dash.models.state_space.observer import StateSpace
lazy from parc_dash.provenance import VERSION as __version__  # noqa: N811
lazy from parc_dash.recording import Labels, Recording
lazy from parc_dash.systems.building import equations
lazy from parc_dash.systems.system import System

__all__ = [
    "DelayLine",
    "Forecast",
    "Hyperparameters",
    "Labels",
    "Model",
    "NextGeneration",
    "ParcError",
    "PlaneModel",
    "Question",
    "Reading",
    "ReadingWarning",
    "Recording",
    "StateSpace",
    "System",
    "Transition",
    "Watch",
    "__version__",
    "equations",
    "find_boundary",
    "find_transitions",
    "forecast",
    "load",
    "lyapunov",
    "preset",
    "read",
    "save",
    "score",
    "score_map",
    "simulate",
    "train",
    "tune",
    "watch",
]
