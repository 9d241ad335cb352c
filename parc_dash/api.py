"""Public functions that combine several layers and choose the default kind of model."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.datasets.presets import Preset, get_preset
from parc_dash.display import show_progress
from parc_dash.exceptions import (
    ParcError,
    check_frequency_band,
    check_integer,
    check_number,
    check_range,
)
from parc_dash.io.files import FilePath
from parc_dash.models import training
from parc_dash.models.base import ModelConfig
from parc_dash.models.echo_state.reservoir import Hyperparameters, propose_hyperparameters
from parc_dash.models.model import Model
from parc_dash.models.plane import PlaneModel, SliceModel, train_plane
from parc_dash.models.state_space.observer import StateSpace
from parc_dash.provenance import build_provenance, hash_arrays, hash_recordings
from parc_dash.recording import Recording, check_compatible
from parc_dash.systems.system import System
from parc_dash.threads import limit_blas_threads
lazy from parc_dash.datasets.design import design_experiment
lazy from parc_dash.datasets.ground_truth import add_true_bifurcations, add_true_crises
lazy from parc_dash.early_warning.results import Watch, detect_slowing
lazy from parc_dash.forecasting import pipeline
lazy from parc_dash.forecasting.backtesting import CrossValidator, check_regression
lazy from parc_dash.forecasting.model_selection import (
    TUNING_TRIAL_COUNT,
    ScoreMap,
    compute_score_map,
    refine_settings,
)
lazy from parc_dash.forecasting.paths import forecast_path
lazy from parc_dash.forecasting.pipeline import (
    ForecastOptions,
    add_held_out,
    split_held_out,
)
lazy from parc_dash.forecasting.preprocessing import preprocess
lazy from parc_dash.forecasting.results import Forecast
lazy from parc_dash.inference.boundary import Boundary, trace_boundary
lazy from parc_dash.inference.crises import search_crises
lazy from parc_dash.inference.outcomes import DiagnosticCode
lazy from parc_dash.inference.pipeline import Member, infer_transitions
lazy from parc_dash.inference.results import Result, Transitions
lazy from parc_dash.inference.validation import validate_model
lazy from parc_dash.io.options import ReadOptions
lazy from parc_dash.io.readers.dataframes import DataFrameLike, is_dataframe
lazy from parc_dash.io.reading import Reading, load_tables, read
lazy from parc_dash.io.timeline import RecordSet, Timeline


def train(
    recordings: Iterable[Recording], settings: ModelConfig | None = None
) -> Model | PlaneModel:
    """Fit a reservoir's readout to predict the next sample: W_out = URᵀ(RRᵀ + βI)⁻¹.

    Parameters
    ----------
    recordings
        One or more, each of at least two samples, with the same variables and time step.
        If they have two parameters, the result is a `PlaneModel`.
    settings
        `Hyperparameters` for an echo-state network, which is the default; `NextGeneration`; or
        `DelayLine`. For two parameters and noise, the default is `StateSpace`.

    Raises
    ------
    ParcError
        If the recordings do not match, the network has no loops, or the ridge problem is singular.

    Examples
    --------
    >>> import parc_dash as parc
    >>> recordings = parc.simulate("stuart-landau", [3.65, 3.70, 3.75], steps=2000)
    >>> parc.train(recordings).predict([3.5, 3.7], steps=100).shape
    (2, 100, 4)
    """
    checked = check_compatible(recordings, parameter_count=None)
    if checked[0].second is None:
        return training.train(checked, settings or Hyperparameters())
    model = train_plane(checked, settings or Hyperparameters())
    if settings or ((validation := validate_model(model)).is_learned and not validation.is_noisy):
        return model
    return _fit_state_space_plane(model.recordings) or model


def _fit_state_space_plane(recordings: Iterable[Recording]) -> PlaneModel | None:
    """Return a two-parameter state-space model, or None if it fails to fit or to validate."""
    with suppress(ParcError):
        if validate_model(model := train_plane(recordings, StateSpace())).is_learned:
            return model
    return None


def find_boundary(model: PlaneModel, first: ArrayLike, second: ArrayLike) -> Boundary:
    """Return the curves on which the recorded state loses its stability, with their 90% bands.

    Parameters
    ----------
    model
        A model trained on recordings with two parameters.
    first, second
        The search range of each parameter.

    Only the first curve in each direction from the training points is traced. Noise biases a
    reservoir towards stability, so for noisy recordings the curves are those of a `StateSpace`
    model of the same recordings, which is the result's `model`.

    Examples
    --------
    >>> import parc_dash as parc
    >>> example = parc.preset("detuning")
    >>> model = parc.train(example.recordings(), example.settings)
    >>> (curve,) = find_boundary(model, (3.2, 4.2), (4.8, 5.2))
    >>> coupling, detuning = curve.points.T
    >>> curve.kind, bool(abs(coupling - (1 + detuning**2 / 4) / 2).max() < 0.01)
    ('neimark-sacker', True)
    """
    if not isinstance(model, PlaneModel):
        raise ParcError("This model has one parameter, so use find_transitions.")
    return trace_boundary(_remove_regression_bias(model), first, second)


def _remove_regression_bias(model: PlaneModel) -> PlaneModel:
    """Return `model`, or a state-space model of its recordings if noise has biased it."""
    validation = validate_model(model)
    if validation.is_learned and validation.is_noisy and not model.posterior:
        return _fit_state_space_plane(model.recordings) or model
    return model


def find_transitions(
    model: Model, bounds: ArrayLike, *, parameter_error: float | None = None
) -> Transitions:
    """Return the transitions that the model predicts between two values of ε, with intervals.

    The recorded state is continued from the training values, and each crossing of the unit circle
    is located by root finding. A small ensemble of reservoirs checks the result. For chaotic data
    it also searches for a crisis, which takes some seconds. Noise biases a reservoir, so for noisy
    recordings the result is that of `forecast`.

    A model that has not learned the system gives an empty list and a warning. The list's `status`
    and `reason` distinguish a range with no transition from an inconclusive one.

    Parameters
    ----------
    model
        A model trained on recordings with one parameter.
    bounds
        The search range of ε.
    parameter_error
        As for `forecast`. Pass 0 for simulated recordings, to get the narrowest intervals.

    Examples
    --------
    >>> import parc_dash as parc
    >>> model = parc.train(parc.simulate("stuart-landau", [3.65, 3.70, 3.75]))
    >>> [(t.kind, round(t.frequency, 2)) for t in find_transitions(model, (3.4, 3.8))]
    [('neimark-sacker', 0.72)]
    """
    if not isinstance(model, Model):
        raise ParcError("For two parameters use find_boundary, or give model.along(start, end).")
    with show_progress("Analysing") as report:
        result = complete_analysis(model, analyze_model(model, bounds, parameter_error), report)
    if not result.is_learned:
        warnings.warn(result.reason, RuntimeWarning, stacklevel=2)
    return Transitions(model, result)


@limit_blas_threads()
def analyze_model(model: Model, bounds: ArrayLike, parameter_error: float | None = None) -> Result:
    """Return the result for `model`, except for a crisis, which `complete_analysis` adds."""
    parameter_error = _check_parameter_error(parameter_error)
    result = infer_transitions(Member(model, validate_model(model)), bounds, parameter_error)
    causes = [segment.obstacle.cause for segment in result.evidence.segments if segment.obstacle]
    if DiagnosticCode.REGRESSION_BIAS not in causes:
        return result
    if isinstance(model, SliceModel):
        model = _remove_regression_bias(model.plane).restrict_to_line(model.line)
        unbiased = infer_transitions(Member(model, validate_model(model)), bounds, parameter_error)
    else:
        data, fit_candidates = preprocess(model.recordings), StateSpace().fit_candidates
        options = ForecastOptions(bounds, parameter_error)
        unbiased = pipeline.compute_forecast(data, options, fit_candidates, None, lambda _: None)
    note = "Noise biases a reservoir, so this is from a forecast of its recordings."
    transitions = (replace(t, note=f"{t.note} {note}".strip()) for t in unbiased.transitions)
    evidence = replace(unbiased.evidence, branches=result.evidence.branches)
    return Result(evidence, tuple(transitions), unbiased.guesses, unbiased.doubts)


@limit_blas_threads()
def complete_analysis(
    model: Model, result: Result, report: Callable[[float, Result], None] = lambda *_: None
) -> Result:
    """Search the chaotic sides of `result` for a crisis, and `report` the fraction done."""
    if not result.is_pending:
        return result
    return search_crises(Member(model, validate_model(model)), result, report)


def _check_parameter_error(value: float | None) -> float | None:
    if value is not None and (value := check_number(value, "parameter_error")) < 0:
        raise ParcError(f"parameter_error is a standard deviation, so it cannot be {value:g}.")
    return value


def forecast(
    recordings: Iterable[Recording] | DataFrameLike,
    bounds: ArrayLike,
    *,
    parameter_error: float | None = None,
    frequency_band: ArrayLike | None = None,
    hold_out: ArrayLike = (),
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> Forecast:
    """Fit models to the recordings, and return the nearest transitions with their intervals.

    Parameters
    ----------
    recordings
        At three or more values of ε, all on one side of the transition. They may differ in
        length and in time step. A DataFrame is passed to `read` first.
    bounds
        The search range of ε, on both sides of the data. With two parameters, the two
        ends of a straight path, as in ((4, 5), (3.2, 4.8)).
    parameter_error
        The standard deviation of the logged ε about its true value, in the units of ε. By default
        it is estimated from how the recordings scatter about a smooth dependence on ε.
    frequency_band
        The lowest and the highest frequency of the modes to analyse, in cycles per unit of time.
        By default all modes are analysed.
    hold_out
        Recorded values of ε to exclude from training, on either side of the transition. The
        result's `held_out` compares the predictions with them.
    seed
        Seeds the reservoirs, if any are trained.
    progress
        Called with the fraction done, instead of showing a progress bar. Raise from it to cancel.

    Examples
    --------
    >>> import parc_dash as parc
    >>> recordings = parc.simulate("logistic", [2.7, 2.8, 2.9], 20, runs=30, kick=0.1)
    >>> result = forecast(recordings, (2.5, 3.2))
    >>> result.status, result.transitions[0].kind, round(result.transitions[0].parameter, 2)
    ('transition', 'flip', 3.0)
    """

    def fit_plane(data: Iterable[Recording]) -> PlaneModel:
        return _fit_state_space_plane(data) or train_plane(data, Hyperparameters(seed=seed))

    source = read(recordings) if is_dataframe(recordings) else cast(Iterable[Recording], recordings)
    checked = check_compatible(source, same_dt=False, parameter_count=None)
    band = check_frequency_band(frequency_band)
    if checked[0].second is not None and (np.size(hold_out) or band):
        action = "A frequency band can be set" if band else "Values can be held out"
        raise ParcError(f"{action} only with one parameter.")
    training_set, held_out = split_held_out(checked, hold_out)
    error, seed = _check_parameter_error(parameter_error), check_integer(seed, "seed", 0, 2**32 - 1)
    with show_progress("Forecasting") as update_bar:
        report = progress or update_bar
        if checked[0].second is None:
            data, fit = preprocess(training_set), StateSpace().fit_candidates
            options = ForecastOptions(check_range(bounds), error, band, seed)
            result = pipeline.compute_forecast(data, options, fit, propose_hyperparameters, report)
            result = add_held_out(result, data, held_out)
        else:
            result = forecast_path(checked, bounds, error, fit_plane, report)
    settings = result.model.settings if result.model else ()
    provenance = build_provenance(seed, settings, hash_recordings(checked))
    notes = (*(source.cautions if isinstance(source, Reading) else ()), *result.notes)
    model = result.model and replace(result.model, stored_provenance=provenance)
    return replace(result, model=model, notes=notes, provenance=provenance)


def watch(
    values: ArrayLike | DataFrameLike | FilePath | Timeline,
    dt: float | None = None,
    *,
    times: ArrayLike | None = None,
    record: str | None = None,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> Watch:
    """Test one series, recorded under drifting conditions, for critical slowing down.

    Parameters
    ----------
    values
        Shape (steps,) or (steps, variables), with NaN for a gap. Or a path, DataFrame or Series.
    dt
        The time step. It defaults to 1 if there are no times either.
    times
        The time or the date of each sample of an array, if they are unevenly spaced.
    record
        The record to test, or the variable if the file holds a single record.
    columns, decimal, time_format
        As for `read`.
    seed
        Seeds the surrogates.
    progress
        As for `forecast`.

    Examples
    --------
    >>> import numpy as np
    >>> rng, values = np.random.default_rng(0), [0.0]
    >>> for eigenvalue in np.linspace(-0.2, -0.8, 3000):  # it would reach -1 at step 4000
    ...     values.append(eigenvalue * values[-1] + rng.normal())
    >>> result = watch(values)
    >>> result.status, result.kind, result.interval[0] < 4000 < result.interval[1]
    ('warning', 'flip', True)
    """
    source: Any = values.to_frame() if hasattr(values, "to_frame") and times is None else values
    if isinstance(source, Timeline):
        timeline = source
    elif times is None and (is_dataframe(source) or isinstance(source, str | os.PathLike)):
        options = ReadOptions(
            columns=columns or {}, dt=dt, decimal=decimal, time_format=time_format
        )
        records = RecordSet.from_tables(load_tables(source, decimal), options)
        timeline = records.build_timeline(record)
    else:
        timeline = Timeline.from_samples(source, 1 if dt is None else dt, times)
    seed = check_integer(seed, "seed", 0, 2**63)
    with show_progress("Watching") as update_bar:
        result = detect_slowing(timeline, seed, progress or update_bar)
    digest = hash_arrays([[timeline.dt, *timeline.values.shape], timeline.values])
    return replace(result, provenance=build_provenance(seed, (), digest))


def preset(source: str | System) -> Preset:
    """Return a built-in experiment by name, or design one for a system.

    It has `.recordings()`, `.settings`, `.bounds`, and the true transitions as `.known`. For a
    system from `equations`, the first two are chosen before the last is computed.

    Examples
    --------
    >>> import parc_dash as parc
    >>> keys = {"start": {"x": 0.5}, "train": [1.7, 1.8, 1.9], "range": [1.6, 2.3]}
    >>> verhulst = parc.equations(lambda x, r: x + r * x * (1 - x), flow=False, **keys)
    >>> [(transition.kind, transition.parameter) for transition in preset(verhulst).known]
    [('flip', 2.0)]
    """
    if isinstance(source, System):
        return add_true_crises(add_true_bifurcations(design_experiment(source)))
    return get_preset(source)


def score(
    recordings: Iterable[Recording], settings: ModelConfig, *, against: Iterable[Recording] = ()
) -> float:
    """Return the validation score of `settings`. Lower is better, and inf means no usable model.

    The lowest and the highest values of ε are held out in turn, or all are trained on if there are
    recordings to test `against`. The score is the mean logarithm of the squared errors of
    closed-loop predictions there, relative to the variance.
    """
    with limit_blas_threads():
        validator = CrossValidator.from_recordings(recordings, against)
        return validator.run_trial(check_regression(settings)).score


def tune(
    recordings: Iterable[Recording],
    settings: ModelConfig | None = None,
    *,
    trials: int = TUNING_TRIAL_COUNT,
    against: Iterable[Recording] = (),
) -> ModelConfig:
    """Return the settings with the best `score` that a search from `settings` finds.

    The kind, the size and the seed stay fixed, and the score never gets worse.
    """
    best = check_regression(settings or Hyperparameters())
    trial_count = check_integer(trials, "trials", 1, 10_000)
    with limit_blas_threads(), show_progress("Tuning") as report:
        validator = CrossValidator.from_recordings(recordings, against)
        for number, trial in enumerate(refine_settings(validator, best, trial_count), 1):
            best = trial.settings
            report(number / trial_count)
    return best


def score_map(
    recordings: Iterable[Recording],
    settings: ModelConfig,
    x: str,
    y: str,
    *,
    against: Iterable[Recording] = (),
) -> ScoreMap:
    """Return the `score` on a grid of the settings named `x` and `y`, with the others fixed."""
    with limit_blas_threads(), show_progress("Scoring") as report:
        validator = CrossValidator.from_recordings(recordings, against)
        return compute_score_map(validator, check_regression(settings), (x, y), report)
