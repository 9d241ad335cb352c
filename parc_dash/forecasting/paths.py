"""The forecast along a straight path through two parameters."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Matrix
from parc_dash.dynamics.spectra import StackedSpectra
from parc_dash.exceptions import ParcError, check_finite
from parc_dash.forecasting.model_selection import (
    ProgressCallback,
)
from parc_dash.forecasting.preprocessing import preprocess_plane
from parc_dash.forecasting.results import Forecast
from parc_dash.inference.crises import search_crises
from parc_dash.inference.outcomes import (
    KIND_NAMES,
    Diagnostic,
    DiagnosticCode,
)
from parc_dash.inference.pipeline import Member, infer_transitions
from parc_dash.inference.results import Result
from parc_dash.inference.signals import group_recordings
from parc_dash.inference.validation import validate_model
from parc_dash.models.modal.tracking import fit_modal_model
from parc_dash.models.plane import PlaneModel, SliceModel, TrainingRegion
from parc_dash.recording import Recording
from parc_dash.threads import limit_blas_threads

_TRAINING_PROGRESS = 0.7
"""The progress fraction at which the model is trained."""


@limit_blas_threads()
def forecast_path(
    recordings: Sequence[Recording],
    path: ArrayLike,
    parameter_error: float | None,
    train: Callable[[Sequence[Recording]], PlaneModel],
    progress: ProgressCallback,
) -> Forecast:
    """Return the transitions in both directions from the point of `path` nearest to the data."""
    region, notes = preprocess_plane(recordings)
    start, end = ends = _parse_path(path, region)
    model = train(region.recordings).along(start, end)
    progress(_TRAINING_PROGRESS)
    result, labels = _infer_line(model, ends, parameter_error), model.plane.labels
    transitions, doubts = [], result.doubts
    for transition in result.transitions:
        point = labels.format_point(model.line.evaluate(transition.parameter), 4)
        note = f"{transition.note} It lies at {point}.".strip()
        transitions.append(replace(transition, note=note))
    if result.is_learned and not transitions:
        nearest = float(np.clip(sum(result.branches.training) / 2, *result.bounds))
        doubts = _check_approach(model, nearest, doubts)
    path_note = (
        f"The path runs from ({labels.format_point(start)}) to ({labels.format_point(end)})."
    )
    parameters, groups = group_recordings(model.recordings)
    return Forecast(
        result.evidence, tuple(transitions), result.guesses, doubts, dt=model.dt,
        modal_model=fit_modal_model(parameters, groups), notes=(path_note, *notes),
        spectra=StackedSpectra.from_groups(parameters, groups),
        model=model if result.is_learned else None,
    )  # fmt: skip


def _infer_line(model: SliceModel, ends: Matrix, parameter_error: float | None = None) -> Result:
    member, bounds = Member(model, validate_model(model)), ends[:, model.line.axis]
    return search_crises(member, infer_transitions(member, bounds, parameter_error))


def _parse_path(path: ArrayLike, region: TrainingRegion) -> Matrix:
    """Return the endpoints as rows. (low, high) varies the first parameter, at the mean second."""
    ends = check_finite(path, "The path")
    if ends.shape == (2,):
        return np.column_stack([ends, np.full(2, float(f"{region.centre[1]:.12g}"))])
    if ends.shape != (2, 2):
        raise ParcError("Give the path as its two ends, such as ((4, 5), (3.2, 4.8)).")
    return ends


def _check_approach(
    model: SliceModel, parameter: float, doubts: tuple[Diagnostic, ...]
) -> tuple[Diagnostic, ...]:
    """Return `doubts`, or a diagnostic if a transition may lie between the data and `parameter`."""
    region, point = model.plane.region, model.line.evaluate(parameter)
    if region.measure_extrapolation(point) <= 0:
        return doubts
    result = _infer_line(model.plane.along(region.centre, point), np.array([region.centre, point]))
    if result.transitions:
        return (Diagnostic(DiagnosticCode.BEHIND, detail=KIND_NAMES[result.transitions[0].kind]),)
    return doubts or (Diagnostic(DiagnosticCode.CUT_OFF),) * (result.status != "none")
