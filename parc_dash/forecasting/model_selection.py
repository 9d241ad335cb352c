"""Model selection: the two ensembles of a forecast, and the search over a reservoir's settings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from parc_dash.arrays import Array, Matrix
from parc_dash.display import Plottable
from parc_dash.exceptions import ParcError
from parc_dash.forecasting.backtesting import (
    Backtest,
    BacktestFold,
    CrossValidator,
    Trial,
    split_outer_groups,
)
from parc_dash.forecasting.preprocessing import PreprocessedData, limit_samples
from parc_dash.inference.crises import MEMBER_COUNT
from parc_dash.inference.pipeline import Member
from parc_dash.inference.validation import validate_model
from parc_dash.models.base import DataSummary, FitCandidates, ProposeConfig, RidgeConfig, SizeLimits
from parc_dash.models.model import Model
from parc_dash.models.training import train

_FORECAST_TRIAL_COUNT = 56
"""Trials in the search that a forecast makes."""
TUNING_TRIAL_COUNT = 40
"""Trials in the refinement of given settings."""
_RANDOM_TRIAL_COUNT, _PARENT_COUNT = 20, 3
"""The trials that are drawn at random, and how many of the best the later ones are drawn near."""
_INITIAL_STEP, _FINAL_STEP = 1.2, 0.4
"""The standard deviation of a setting's log perturbation, at the start and end of a refinement."""
_DEFAULT_INPUT_NOISE = 1e-3
"""The input noise for steady-state recordings, if the settings have none."""
_GRID_SIZE = 7
_MAX_RESERVOIR_SAMPLES = 15_000
"""More samples than this make a reservoir slower, and hardly better."""
_MIN_MEMBER_WEIGHT = 0.05
"""A state-space model with less weight than this, relative to the best, is dropped."""

ProgressCallback = Callable[[float], None]


class Ensemble(NamedTuple):
    """The models that pass validation, the best first."""

    members: Sequence[Member] = ()
    backtests: tuple[Backtest, ...] = ()


def fit_state_space_models(
    data: PreprocessedData, fit_candidates: FitCandidates, progress: ProgressCallback,
    limits: SizeLimits,
) -> Ensemble:  # fmt: skip
    """Fit candidate structures by prediction error, and keep the valid ones of the best three."""
    try:
        maps, memory_steps = fit_candidates(data.full_recordings, progress, limits)
    except ParcError:
        return Ensemble()
    members = _select_valid(Model(learned, data.recordings, memory_steps) for learned in maps[:3])
    best, backtests = maps[0], []
    for group, end in zip(split_outer_groups(data.recordings), (0, -1), strict=False):
        if best.posterior:
            readout = best.readout + best.posterior.held_out[end].reshape(best.readout.shape)
            refitted = best.reservoir.with_readout(readout)
            fold = BacktestFold.from_recordings(group, data.period)
            backtests.append(fold.run_backtest(refitted, data.channel_scales))
    plausible = [member for member in members if member.weight >= _MIN_MEMBER_WEIGHT]
    return Ensemble(plausible, tuple(backtests))


def fit_reservoirs(
    data: PreprocessedData, propose: ProposeConfig, seed: int, progress: ProgressCallback
) -> Ensemble:
    """Tune the reservoirs that `propose` draws, and train those that a crisis search needs."""
    trials = _run_search(data, propose, seed, progress)
    ranked = [trial for trial in trials if np.isfinite(trial.score)]
    members = list(islice(_select_valid(_train_best(data, ranked, seed)), MEMBER_COUNT))
    has_majority = len(members) > MEMBER_COUNT / 2
    return Ensemble(members if has_majority else [], ranked[0].backtests if ranked else ())


def _run_search(
    data: PreprocessedData, propose: ProposeConfig, seed: int, progress: ProgressCallback
) -> list[Trial]:
    """Draw settings at random, and then near the best so far. Return the trials, best first."""
    random, scales = np.random.default_rng([seed, 1]), data.channel_scales
    is_steady, span = data.is_steady_state, float(np.ptp(data.parameters))
    validator = CrossValidator.from_outer_groups(data.recordings, data.period, scales, is_steady)
    centre = float(data.parameters[0] + span / 2)
    length = float(np.median(list(map(len, data.recordings))))
    summary = DataSummary(len(scales), centre, span, length, is_steady)
    trials: list[Trial] = []
    for index in range(_FORECAST_TRIAL_COUNT):
        parent = trials[index % _PARENT_COUNT].settings if index >= _RANDOM_TRIAL_COUNT else None
        trials.append(validator.tune_ridge(propose(summary, random, parent)))
        trials.sort(key=lambda trial: trial.score)
        progress(len(trials) / _FORECAST_TRIAL_COUNT)
    return trials


def _select_valid(models: Iterable[Model]) -> Iterator[Member]:
    for model in models:
        with suppress(ParcError, np.linalg.LinAlgError):
            if (validation := validate_model(model)).is_learned:
                yield Member(model, validation)


def _train_best(data: PreprocessedData, ranked: Sequence[Trial], seed: int) -> Iterator[Model]:
    """Train the four best trials in turn with new seeds, then others to replace any that fail."""
    random = np.random.default_rng([seed, 2])
    recordings = limit_samples(data.recordings, _MAX_RESERVOIR_SAMPLES)
    for trial in [*islice(cycle(ranked[:4]), MEMBER_COUNT), *ranked[:MEMBER_COUNT]]:
        with suppress(ParcError):
            yield train(recordings, trial.settings.replace(seed=int(random.integers(2**31))))


def refine_settings(
    validator: CrossValidator, settings: RidgeConfig, count: int
) -> Iterator[Trial]:
    """Yield the best trial after each of `count` random local steps. Size and seed are fixed."""
    random, best = np.random.default_rng([settings.seed, 3]), validator.run_trial(settings)
    noise = (settings.noise or _DEFAULT_INPUT_NOISE) * validator.is_steady_state
    proposal = settings.replace(noise=noise)
    for step in np.geomspace(_INITIAL_STEP, _FINAL_STEP, count):
        best = min(best, validator.tune_ridge(proposal), key=lambda trial: trial.score)
        yield best
        proposal = _perturb_settings(best.settings.replace(noise=proposal.noise), step, random)


def _perturb_settings(
    settings: RidgeConfig, step: float, random: np.random.Generator
) -> RidgeConfig:
    changes: dict[str, float] = {}
    for name, spec in settings.get_field_specs().items():
        if spec.tuned:
            value = getattr(settings, name)
            scaled = np.clip(np.clip(value, *spec.tuned) * random.lognormal(0, step), *spec.tuned)
            changes[name] = round(scaled) if isinstance(value, int) else float(f"{scaled:.2g}")
    return settings.replace(**changes)


@dataclass(frozen=True, eq=False)
class ScoreMap(Plottable):
    """The validation score over two settings. It is NaN where no model could be trained."""

    settings: RidgeConfig
    """The values of all other settings."""
    names: tuple[str, str]
    x: Array
    y: Array
    scores: Matrix
    """Shape (len(y), len(x)). Lower is better."""


def compute_score_map(
    validator: CrossValidator,
    settings: RidgeConfig,
    names: tuple[str, str],
    report: Callable[[float, ScoreMap], None],
) -> ScoreMap:
    """Score a grid of two settings, and `report` it after each row."""
    options = list_score_axes(settings)
    if names[0] == names[1] or not set(names) <= set(options):
        raise ParcError(f"Choose two different settings from {', '.join(options)}.")
    x, y = (_create_grid(settings, name) for name in names)
    result = ScoreMap(settings, names, x, y, np.full((len(y), len(x)), np.nan))
    for row, y_value in enumerate(y.tolist()):
        for column, x_value in enumerate(x.tolist()):
            trial = validator.run_trial(settings.replace(**{names[0]: x_value, names[1]: y_value}))
            result.scores[row, column] = trial.score if trial.backtests else np.nan
        report((row + 1) / len(y), result)
    return result


def list_score_axes(settings: RidgeConfig) -> Sequence[str]:
    """Return the names of the settings that can be an axis of a `ScoreMap`."""
    specs = settings.get_field_specs().items()
    return [name for name, spec in specs if spec.tuned or spec.slider or name == "ridge"]


def _create_grid(settings: RidgeConfig, name: str) -> Array:
    spec, value = settings.get_field_specs()[name], getattr(settings, name)
    low, high, step = spec.slider or (0, 0, 0)
    low, high = (max(low, step), high) if spec.slider else (1e-12, 1e-3)
    if spec.tuned:
        low, high = spec.tuned
        if not low <= value <= high and value:
            low, high = min(low, value), max(high, value)
    grid = np.array([float(f"{point:.2g}") for point in np.geomspace(low, high, _GRID_SIZE)])
    return np.unique(grid if isinstance(value, float) else grid.round())
