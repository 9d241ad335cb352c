"""Selection of the model structure by its evidence: hidden states, map or flow, and degree."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from parc_dash.arrays import Matrix, Series
from parc_dash.dynamics.periodic_orbits import MIN_FLOW_PERIOD
from parc_dash.models.base import SizeLimits
from parc_dash.models.monomials import Monomials, count_monomials, get_monomials
from parc_dash.models.state_space.fitting import FitState, initialise_fit, select_best
from parc_dash.models.state_space.predictor import measure_initial_transient
from parc_dash.models.state_space.segments import Segments

MAX_WEIGHTS = 260
"""With more weights an iteration is too slow."""
MAX_HIDDEN_STATES = 3
_PARAMETER_DEGREE, _INITIAL_DEGREE = 2, 3
_HIGHER_DEGREES = {1: (5, 7), 2: (5,), 3: (4,)}
"""The degrees to try after the initial one, by state dimension."""
_SUBSET_SAMPLE_COUNT, _MAX_REFIT_RATIO = 12_000, 3
"""Structures are compared on a subset of this many samples. The best two are then refitted to all
samples, or only the best if all are at least `_MAX_REFIT_RATIO` times the subset."""
_PENALTY_PER_WEIGHT = 0.02
"""Subtracted from the log evidence, to break ties in favour of the cheaper structure."""
_SHORT_SEGMENT_LENGTH = 34
"""The fit begins on segments this short, in which a poor model cannot diverge far."""
_SHORT_ITERATIONS, _LONG_ITERATIONS, _FINAL_ITERATIONS = 6, 10, 3
_MAX_SCALAR_FLOW_Z_SCORE = 100
"""With errors this autocorrelated, no refinement can make a flow of one variable fit."""
_MAX_EMBEDDING_WINDOW = 16
"""Hidden states are first estimated from half a period of samples, up to this many."""
_MAX_WEAK_GAIN = 0.5
"""A smaller gain may only compensate for a poor fit, which a free run can improve."""
_MAX_EVIDENCE_DEFICIT = 25
"""A model whose log evidence is this far below the best is discarded."""


class ModelStructure(NamedTuple):
    """The choices that are fixed before fitting. None is selected by the evidence."""

    hidden: int | None
    is_flow: bool | None
    degree: int | None
    limits: SizeLimits


def get_terms(dimension: int, degree: int, parameter_count: int) -> Monomials:
    """Return the monomials of each equation."""
    return get_monomials(dimension, degree, _PARAMETER_DEGREE, parameter_count)


def is_within_weight_limit(dimension: int, degree: int) -> bool:
    """Return whether a model of one parameter has at most `MAX_WEIGHTS` weights."""
    return dimension * count_monomials(dimension, degree, _PARAMETER_DEGREE) <= MAX_WEIGHTS


def select_fits(
    series: Sequence[Series], parameters: Sequence[Matrix], structure: ModelStructure,
    progress: Callable[[float], None], *, can_trim: bool = True,
) -> list[FitState]:  # fmt: skip
    """Return the fits with competitive evidence, best first."""
    segments, fits = Segments.from_series(series, parameters), []
    subset = segments.choose_subset(_SUBSET_SAMPLE_COUNT)
    for fit in _generate_fits(segments.take(subset), structure):
        if can_trim and (washout := measure_initial_transient(fit.run)):
            # A perturbation also excites fast modes, which decay too soon to matter. Omit them.
            series = [values[min(washout, len(values) // 4) :] for values in series]
            parameters = [values[min(washout, len(values) // 4) :] for values in parameters]
            return select_fits(series, parameters, structure, progress, can_trim=False)
        fits.append(fit)
        progress(len(fits) / (len(fits) + 2))
    if structure.degree:
        fits = [fit for fit in fits if fit.degree == structure.degree] or fits
    fits.sort(key=lambda fit: -fit.evidence)
    fits = [fit for fit in fits if fit.evidence > fits[0].evidence - _MAX_EVIDENCE_DEFICIT]
    if len(subset) < len(segments):
        refit_count = 2 if len(segments) < _MAX_REFIT_RATIO * len(subset) else 1
        fits.sort(key=lambda fit: _PENALTY_PER_WEIGHT * fit.prior.log_scales.size - fit.evidence)
        fits = [
            fit.with_segments(segments).optimise(_FINAL_ITERATIONS) for fit in fits[:refit_count]
        ]
        fits.sort(key=lambda fit: -fit.evidence)
    return fits


def _generate_fits(segments: Segments, structure: ModelStructure) -> Iterator[FitState]:
    """Add hidden states while the evidence rises, and refine each dimension that may be final."""
    is_flow = segments.period >= MIN_FLOW_PERIOD if structure.is_flow is None else structure.is_flow
    previous, best_evidence = None, -np.inf
    for hidden in range(MAX_HIDDEN_STATES + 1) if structure.hidden is None else (structure.hidden,):
        size = segments.samples.shape[1] + hidden
        degree = _choose_initial_degree(size, structure)
        is_too_large = size > (structure.limits.dimension or size)
        if previous and (is_too_large or degree < _choose_initial_degree(size - 1, structure)):
            return
        yield (fit := _fit_structure(segments, hidden, is_flow, degree, previous))
        if previous and fit.evidence <= previous.evidence:
            return
        previous = fit
        needs_hidden = size == 1 and is_flow and fit.whiteness.z_score >= _MAX_SCALAR_FLOW_Z_SCORE
        if structure.hidden is not None or not needs_hidden:
            for refinement in _generate_refinements(segments, structure, hidden, previous):
                yield refinement
                fit = select_best(fit, refinement)
        if fit.evidence <= best_evidence or not (
            fit.whiteness.is_correlated or _has_weak_gain(fit)
        ):
            return
        best_evidence = fit.evidence


def _generate_refinements(
    segments: Segments, structure: ModelStructure, hidden: int, fit: FitState
) -> Iterator[FitState]:
    """Swap map and flow where that is cheap or the choice is unclear, then try higher degrees."""
    size, dynamics = len(fit.run.starts), fit.run.predictor.dynamics
    if structure.is_flow is None and (size == 1 or segments.period < 2 * MIN_FLOW_PERIOD):
        degree = _choose_initial_degree(size, structure)
        yield (swapped := _fit_structure(segments, hidden, not dynamics.is_flow, degree, fit))
        fit = select_best(fit, swapped)
    higher = [n for n in _HIGHER_DEGREES.get(size, ()) if n <= (structure.limits.degree or n)]
    for degree in [structure.degree] if structure.degree else higher:
        monomials = get_terms(size, degree, segments.parameters.shape[1])
        yield (fit := fit.with_monomials(monomials).optimise(_SHORT_ITERATIONS))


def _fit_structure(
    segments: Segments, hidden: int, is_flow: bool, degree: int, baseline: FitState | None
) -> FitState:
    """Fit on short segments, on long ones, and as a free run. Stop if far below `baseline`."""
    channel_count, period, window = segments.samples.shape[1], segments.period, 1
    if hidden and period >= MIN_FLOW_PERIOD:
        window = int(np.clip(period / 2, 2, _MAX_EMBEDDING_WINDOW))
    window = min(max(window, 1 + math.ceil(hidden / channel_count)), len(segments.samples) - 1)
    monomials = get_terms(channel_count + hidden, degree, segments.parameters.shape[1])
    short = segments.split(_SHORT_SEGMENT_LENGTH, window + 1)
    fit = initialise_fit(short, monomials, hidden, is_flow, window).optimise(_SHORT_ITERATIONS)
    if len(short) > len(segments):
        fit = fit.with_segments(segments)
    min_evidence = baseline.evidence - _MAX_EVIDENCE_DEFICIT if baseline else -np.inf
    fit = fit.optimise(_LONG_ITERATIONS, min_evidence)
    if _has_weak_gain(fit):
        free_run = fit.with_zero_gain().optimise(_LONG_ITERATIONS, max(min_evidence, fit.evidence))
        fit = select_best(fit, free_run)
    return fit


def _choose_initial_degree(dimension: int, structure: ModelStructure) -> int:
    """Return the degree to start from, or 0 if even degree 2 exceeds `MAX_WEIGHTS`."""
    degrees = range(2, min(structure.degree or _INITIAL_DEGREE, _INITIAL_DEGREE) + 1)
    return max((n for n in degrees if is_within_weight_limit(dimension, n)), default=0)


def _has_weak_gain(fit: FitState) -> bool:
    max_gain = np.diag(fit.run.predictor.gains[0]).max()
    return bool(fit.prior.has_process_noise and max_gain < _MAX_WEAK_GAIN)
