"""The forecast pipeline, which selects the models for inference with no user settings.

`split_held_out` and `add_held_out` compare the prediction with recordings that it was not given.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.dynamics.spectra import StackedSpectra
from parc_dash.exceptions import ParcError, check_finite
from parc_dash.forecasting.backtesting import BacktestFold
from parc_dash.forecasting.model_selection import (
    Ensemble,
    ProgressCallback,
    fit_reservoirs,
    fit_state_space_models,
)
from parc_dash.forecasting.preprocessing import PreprocessedData
from parc_dash.forecasting.results import Forecast
from parc_dash.inference.amplitudes import extrapolate_amplitude
from parc_dash.inference.branches import Branches, SearchInterval
from parc_dash.inference.checks import decide_result
from parc_dash.inference.crises import search_crises
from parc_dash.inference.extrapolation import MIN_VALUE_COUNT
from parc_dash.inference.modes import propose_modal_segments
from parc_dash.inference.outcomes import (
    CYCLE_KINDS,
    Diagnostic,
    DiagnosticCode,
    Transition,
)
from parc_dash.inference.pipeline import Member, infer_transitions
from parc_dash.inference.results import Evidence, Result, Segment
from parc_dash.inference.signals import has_noise, is_white_noise
from parc_dash.models.base import FitCandidates, ProposeConfig, SizeLimits
from parc_dash.models.modal.modes import ModalModel
from parc_dash.models.modal.tracking import fit_modal_model
from parc_dash.recording import Recording, group_by_parameter
from parc_dash.threads import limit_blas_threads

_MODAL_PROGRESS, _STATE_SPACE_PROGRESS = 0.1, 0.7
"""The progress fractions at which the two fits end. Any search for reservoirs follows."""
_MAX_HELD_OUT = 4
_MAX_NONLINEAR_STATES = 4
"""Polynomial models are fitted to ring-downs of up to this many states. That is one fewer for
ambient excitation, whose small motions they describe no better, and two more about a cycle."""


class ForecastOptions(NamedTuple):
    """What a forecast is asked for."""

    bounds: ArrayLike
    parameter_error: float | None = None
    frequency_band: tuple[float, float] | None = None
    seed: int = 0


@limit_blas_threads()
def compute_forecast(
    data: PreprocessedData, options: ForecastOptions, fit_candidates: FitCandidates,
    propose: ProposeConfig | None, progress: ProgressCallback,
) -> Forecast:  # fmt: skip
    """Forecast with the modal model, and with nonlinear models if the recordings have few states.

    Those are the state-space models from `fit_candidates`, or reservoirs from `propose`. A
    `propose` of None disables the reservoirs.
    """
    band = options.frequency_band
    parameters, groups = data.group_for_identification(band and band[1])
    modal = fit_modal_model(parameters, groups)
    progress(_MODAL_PROGRESS)
    evidence, ensemble = _gather_modal_evidence(data, modal, options), Ensemble()
    if _needs_nonlinear_models(data, modal) and not band:
        ensemble, evidence = _add_nonlinear_models(
            data, modal, evidence, options, fit_candidates, propose, progress
        )
    result, model = decide_result(evidence), None
    if ensemble.members:
        model = replace(ensemble.members[0].model, recordings=data.full_recordings)
    transitions = _convert_stroboscopic_kinds(result.transitions, data)
    guesses = _convert_stroboscopic_kinds(result.guesses, data)
    return Forecast(
        evidence, transitions, guesses, result.doubts, result.safe,
        dt=data.dt, modal_model=modal.restrict_to_band(*band) if band else modal,
        spectra=StackedSpectra.from_groups(parameters, groups), frequency_band=band, model=model,
        backtests=ensemble.backtests, notes=data.notes,
    )  # fmt: skip


def _gather_modal_evidence(
    data: PreprocessedData, modal: ModalModel, options: ForecastOptions
) -> Evidence:
    """Return the evidence of the modes or of a steady oscillation, or else why there is none."""
    ranges, baseline = Branches.from_ranges(options.bounds, data.parameters), None
    band, scales, error = options.frequency_band, data.channel_scales, options.parameter_error
    is_noise = not modal.modes and is_white_noise(data.recordings, scales)
    selected = modal.restrict_to_band(*band) if band else modal
    if len(data.parameters) < MIN_VALUE_COUNT:
        obstacle = Diagnostic(DiagnosticCode.TWO_VALUES)
    elif band and not (selected.modes or selected.tones):
        frequencies = (float(np.median(mode.frequencies)) for mode in modal.modes)
        detail = ", ".join(map(data.labels.format_frequency, frequencies)) or "none"
        obstacle = Diagnostic(DiagnosticCode.EMPTY_BAND, detail=detail)
    elif selected.modes and modal.is_linear:
        segments, baseline = propose_modal_segments(selected, ranges, data.labels, error)
        if not (data.is_steady_state and (baseline is None or baseline.zero is None)):
            return Evidence(ranges, data.labels, segments, baseline=baseline)
        obstacle = Diagnostic(DiagnosticCode.STEADY_STATE)
    elif data.is_steady_state:
        obstacle = Diagnostic(DiagnosticCode.STEADY_STATE)
    else:
        obstacle = Diagnostic(DiagnosticCode.ONLY_NOISE if is_noise else DiagnosticCode.NO_MODEL)
    if obstacle.cause is DiagnosticCode.STEADY_STATE:
        is_forced = bool(data.drive_sampler)
        baseline = extrapolate_amplitude(data.full_recordings, scales, error, band, is_forced)
    blocked = [Segment(side, obstacle=obstacle) for side in ranges.sides]
    blocked.append(Segment(SearchInterval(*ranges.training), obstacle=obstacle, is_interior=True))
    return Evidence(ranges, data.labels, tuple(blocked), None, baseline, is_noise)


def _needs_nonlinear_models(data: PreprocessedData, modal: ModalModel) -> bool:
    """Tell whether a model of a few states can explain the recordings, and add to the modes."""
    if len(data.parameters) < MIN_VALUE_COUNT or data.is_steady_state:
        return False
    limit = _MAX_NONLINEAR_STATES + (2 if modal.cycle else modal.has_ring_downs - 1)
    return modal.state_count <= limit or not modal.is_linear


def _add_nonlinear_models(
    data: PreprocessedData, modal: ModalModel, linear: Evidence, options: ForecastOptions,
    fit_candidates: FitCandidates, propose: ProposeConfig | None, progress: ProgressCallback,
) -> tuple[Ensemble, Evidence]:  # fmt: skip
    """Return the best ensemble, and its evidence unless the `linear` evidence is stronger."""

    def report_between(start: float, end: float) -> ProgressCallback:
        return lambda fraction: progress(start + (end - start) * fraction)

    is_noisy, error = has_noise(data.recordings, data.channel_scales), options.parameter_error
    limits = _limit_size(modal, is_noisy)
    report = report_between(_MODAL_PROGRESS, _STATE_SPACE_PROGRESS)
    ensemble = fit_state_space_models(data, fit_candidates, report, limits)
    result = decide_result(_add_model_evidence(linear, ensemble.members, error))
    posterior = ensemble.members[0].model.posterior if ensemble.members else None
    is_explained, is_chaotic = bool(posterior and posterior.white), result.branches.chaotic_sides
    # A crisis depends on the extremes of the attractor, where polynomials fail. Otherwise
    # reservoirs can add to the modes only for chaos that was missed, or for a cycle without noise.
    may_help = not is_noisy if modal.cycle else not modal.is_linear
    if propose and (is_chaotic or (may_help and not (is_explained or result.transitions))):
        report = report_between(_STATE_SPACE_PROGRESS, 0.95)
        reservoirs = fit_reservoirs(data, propose, options.seed, report)
        if members := reservoirs.members:
            other = decide_result(_add_model_evidence(linear, members, error))
            other = search_crises(members[0], other, others=members[1:])
            has_candidate = other.transitions or (other.guesses and not result.doubts)
            if is_chaotic or not ensemble.members or has_candidate:
                return reservoirs, other.evidence
        elif is_chaotic:
            return reservoirs, linear
    is_trusted = is_explained or not is_noisy
    return ensemble, _select_evidence(decide_result(linear), result, is_trusted)


def _limit_size(modal: ModalModel, is_noisy: bool) -> SizeLimits:
    """Restrict a model of the motion about a fixed point to the subspace of its modes.

    A disturbance also excites fast states, of which noise hides all but one. Ambient motion is too
    small to show terms above the third degree.
    """
    if modal.cycle or not modal.is_linear:
        return SizeLimits()
    if not modal.has_ring_downs:
        return SizeLimits(modal.state_count, 3)
    dimension = modal.state_count + 1 if is_noisy else max(modal.state_count + 1, 3)
    return SizeLimits(min(dimension, _MAX_NONLINEAR_STATES))


def _select_evidence(linear: Result, nonlinear: Result, is_trusted: bool) -> Evidence:
    """Prefer the nonlinear models if they are conclusive, and the modes do not contradict them.

    Models that leave correlated errors in noisy recordings are not `is_trusted`, since the part
    that they lack biases them. Only they can tell a limit cycle from a tone.
    """
    if linear.status == "unreliable":
        return nonlinear.evidence
    if not is_trusted or nonlinear.status == "unreliable":
        return linear.evidence
    if linear.transitions and not any(
        (first.has_same_mode(second) or second.kind in CYCLE_KINDS.values())
        and max(first.limits[0], second.limits[0]) <= min(first.limits[1], second.limits[1])
        for first in linear.transitions
        for second in nonlinear.transitions
    ):
        return linear.evidence
    return nonlinear.evidence


def _add_model_evidence(
    evidence: Evidence, members: Sequence[Member], parameter_error: float | None
) -> Evidence:
    if not members:
        return evidence
    bounds = evidence.branches.bounds
    inferred = infer_transitions(members[0], bounds, parameter_error, members[1:]).evidence
    if inferred.branches.chaotic_sides:
        return inferred
    return replace(inferred, baseline=evidence.baseline, is_white_noise=evidence.is_white_noise)


def _convert_stroboscopic_kinds(
    transitions: Sequence[Transition], data: PreprocessedData
) -> tuple[Transition, ...]:
    """Rename the transitions of a stroboscopic map, whose fixed point is the system's cycle."""
    return tuple(
        replace(event, kind=CYCLE_KINDS[event.kind], frequency=event.frequency or 1 / sampler.dt)
        if (sampler := data.drive_sampler) and event.kind in CYCLE_KINDS
        else event
        for event in transitions
    )


def split_held_out(
    recordings: Sequence[Recording], values: ArrayLike
) -> tuple[list[Recording], list[Recording]]:
    """Return the recordings to train on, and those at the held-out `values` of ε."""
    recorded_values, held_out_values = np.unique([run.parameter for run in recordings]), set()
    for value in check_finite(values, "The values to hold out").ravel().tolist():
        nearest = recorded_values[np.abs(recorded_values - value).argmin()]
        if abs(nearest - value) > 1e-3 * np.ptp(recorded_values):
            missing, closest = map(recordings[0].labels.format_parameter, (value, nearest))
            raise ParcError(f"Nothing was recorded at {missing}. The nearest is {closest}.")
        held_out_values.add(nearest)
    if len(held_out_values) > min(_MAX_HELD_OUT, len(recorded_values) - 1):
        raise ParcError(f"Hold out at most {_MAX_HELD_OUT} values, and not all of them.")
    held_out = [run for run in recordings if run.parameter in held_out_values]
    return [run for run in recordings if run.parameter not in held_out_values], held_out


def add_held_out(
    result: Forecast, data: PreprocessedData, held_out: Sequence[Recording]
) -> Forecast:
    """Add backtests of the forecast's model on `held_out`, preprocessed as `data` were."""
    model, backtests, notes = result.model, [], list(result.notes)
    for value, group in group_by_parameter(held_out).items():
        if model and (usable := data.transform(group)):
            fold = BacktestFold.from_recordings(usable, data.period)
            backtests.append(fold.run_backtest(model.map, model.channel_scales))
        else:
            value_text = result.labels.format_parameter(value)
            notes.append(f"No model could be run beside the data at {value_text}.")
    return replace(result, held_out=tuple(backtests), notes=tuple(notes))
