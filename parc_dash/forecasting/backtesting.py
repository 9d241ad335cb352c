"""Backtests and cross-validation: free runs at values of ε that a model was not trained on."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import cycle
from operator import add
from typing import Self, cast

import numpy as np

from parc_dash.arrays import Array, States
from parc_dash.exceptions import ParcError
from parc_dash.forecasting.preprocessing import limit_samples
from parc_dash.inference.extrapolation import MIN_VALUE_COUNT
from parc_dash.inference.signals import DataScales, is_steady_state
from parc_dash.models.base import BaseReservoir, LearnedMap, ModelConfig, RidgeConfig
from parc_dash.models.training import RidgeMixin, fit_readout
from parc_dash.recording import Recording, check_compatible, group_by_parameter

_START_COUNT = 12
_MAX_HISTORY, _HORIZON_PERIODS, _HORIZON_BOUNDS = 120, 5, (12, 120)
"""The steps of history before a run, its length in periods, and the bounds on that in steps."""
_MAX_SQUARED_ERROR = 25
"""Squared errors are clipped at this many variances."""
_MAX_SAMPLES = 6000
"""The limit on the training samples of a trial. It is doubled if no group is left out."""
_RIDGE_GRID = 10.0 ** np.arange(-14, -3, 2)
"""The ridge penalties that are tried, per sample."""
_MAX_RIDGE_PER_NOISE = 1e-5
"""A penalty above this fraction of the input noise's variance would cancel that noise's effect."""
_EARLY_STOP_MARGIN = 0.3
"""The search over penalties stops once the score rises by this much in one step."""


@dataclass(frozen=True, eq=False)
class Backtest:
    """Free runs at a held-out value of ε, and the recorded values: (starts, steps, channels)."""

    parameter: float
    actual: Array
    predicted: Array
    errors: Array
    """The mean squared error at each step, relative to the variance of the recordings."""

    @property
    def error(self) -> float:
        """The root-mean-square error, as a fraction of the recordings' standard deviation."""
        return float(np.sqrt(self.errors.mean()))


@dataclass(frozen=True, eq=False)
class BacktestFold:
    """The starting points of free runs in held-out recordings, and their recorded futures."""

    histories: list[Array]
    last_samples: Array
    """The sample that follows each history, which is the last one given to the model."""
    parameters: Array
    futures: Array

    @classmethod
    def from_recordings(cls, recordings: Sequence[Recording], period: float) -> Self:
        """Distribute the starts evenly over `recordings`, whose dominant `period` is in steps."""
        length = int(np.median(list(map(len, recordings))))
        warmup = max(1, min(_MAX_HISTORY, length // 4))
        horizon = int(min(np.clip(_HORIZON_PERIODS * period, *_HORIZON_BOUNDS), length - warmup))
        usable = [run for run in recordings if len(run) >= warmup + horizon]
        starts_per_run = math.ceil(_START_COUNT / len(usable))
        histories, last_samples, parameters, futures = [], [], [], []
        for index in range(_START_COUNT):
            run, repeat = usable[index % len(usable)], index // len(usable)
            start = warmup + (len(run) - warmup - horizon) * repeat // starts_per_run
            histories.append(run.values[start - warmup : start - 1])
            last_samples.append(run.values[start - 1])
            parameters.append(run.parameters[start - 1 : start + horizon].mean())
            futures.append(run.values[start : start + horizon])
        return cls(histories, np.array(last_samples), np.array(parameters), np.array(futures))

    def compute_states(self, reservoir: BaseReservoir) -> States:
        """Return the states of `reservoir` after an open-loop run on each history."""
        return reservoir.run_open_loop(self.histories, self.parameters.tolist())

    @np.errstate(all="ignore")
    def run_backtest(
        self, learned: LearnedMap, scales: Array, states: States | None = None
    ) -> Backtest:
        """Run `learned` in closed loop from each start. `states` caches `compute_states`."""
        states = self.compute_states(learned.reservoir) if states is None else states
        starts = learned.step_open_loop(states, self.last_samples, self.parameters)
        runs = learned.run(starts, self.parameters, self.futures.shape[1])[0]
        errors = np.fmin(np.square((runs - self.futures) / scales), _MAX_SQUARED_ERROR)
        return Backtest(float(self.parameters[0]), self.futures, runs, errors.mean(axis=(0, 2)))


@dataclass(frozen=True, eq=False)
class Trial:
    """One choice of settings, with its backtests."""

    settings: RidgeConfig
    backtests: tuple[Backtest, ...] = ()

    @property
    def score(self) -> float:
        """The mean logarithm of the squared errors, or ∞ with no backtests. Lower is better."""
        scores = [np.log(backtest.errors + 1e-20).mean() for backtest in self.backtests]
        return float(np.mean(scores or np.inf))


@dataclass(frozen=True, eq=False)
class CrossValidator:
    """Scores the settings of a ridge regression: it trains on `groups` and tests on `folds`."""

    groups: list[list[Recording]]
    folds: list[BacktestFold]
    is_leave_out: bool
    """Whether each fold comes from the group of the same index, which is then not trained on."""
    channel_scales: Array
    is_steady_state: bool
    """Whether the recordings lack transients. The orbit's stability then comes from input noise,
    which the score does not measure, so `tune_ridge` caps the penalty."""

    @classmethod
    def from_outer_groups(
        cls, recordings: Sequence[Recording], period: float, scales: Array, is_steady: bool
    ) -> Self:
        """Leave out the lowest and the highest fifth of the values of ε in turn."""
        groups = split_outer_groups(limit_samples(recordings, _MAX_SAMPLES))
        folds = [BacktestFold.from_recordings(group, period) for group in groups[:2]]
        return cls(groups, folds, True, scales, is_steady)

    @classmethod
    def from_recordings(
        cls, recordings: Iterable[Recording], against: Iterable[Recording] = ()
    ) -> Self:
        """Test on the recordings `against` if there are any, and otherwise leave values out."""
        training, testing = check_compatible(recordings), tuple(against)
        period = DataScales.from_recordings(training).period
        scales = np.concatenate([recording.values for recording in training]).std(axis=0)
        scales[scales == 0] = 1
        if min(map(len, check_compatible((*training, *testing)))) < 2:
            raise ParcError("Every recording needs two or more samples.")
        if not testing and len(group_by_parameter(training)) < MIN_VALUE_COUNT:
            raise ParcError(f"Scoring needs recordings at {MIN_VALUE_COUNT} or more values.")
        is_steady = is_steady_state(training, scales)
        if not testing:
            return cls.from_outer_groups(training, period, scales, is_steady)
        groups = group_by_parameter(testing).values()
        folds = [BacktestFold.from_recordings(group, period) for group in groups]
        return cls([limit_samples(training, 2 * _MAX_SAMPLES)], folds, False, scales, is_steady)

    def run_trial(self, settings: RidgeConfig) -> Trial:
        """Score `settings` with their own ridge penalty."""
        return self._select_ridge(settings, [settings.ridge])

    def tune_ridge(self, settings: RidgeConfig, grid: Array = _RIDGE_GRID) -> Trial:
        """Score `settings` with the best of a rising `grid` of ridge penalties per sample."""
        sample_count = sum(len(run) for group in self.groups for run in group)
        limit = _MAX_RIDGE_PER_NOISE * settings.noise**2 if self.is_steady_state else np.inf
        ridges = [float(f"{sample_count * penalty:.1g}") for penalty in grid if penalty <= limit]
        return self._select_ridge(settings, ridges)

    @np.errstate(all="ignore")
    def _select_ridge(self, settings: RidgeConfig, ridges: Sequence[float]) -> Trial:
        trials = [Trial(settings)]
        try:
            reservoir = settings.build_reservoir([run for group in self.groups for run in group])
            moments = [reservoir.compute_moments(group)[0] for group in self.groups]
        except ParcError:
            return trials[0]
        if self.is_leave_out:
            moments = [reduce(add, moments[:i] + moments[i + 1 :]) for i in range(len(self.folds))]
        starts = [fold.compute_states(reservoir) for fold in self.folds]
        for ridge in ridges:
            try:
                maps = [reservoir.with_readout(fit_readout(sums, ridge)) for sums in moments]
            except ParcError:
                continue
            backtests = (
                fold.run_backtest(learned, self.channel_scales, states)
                for fold, learned, states in zip(self.folds, cycle(maps), starts, strict=False)
            )
            trials.append(Trial(settings.replace(ridge=ridge), tuple(backtests)))
            if len(trials) > 2 and trials[-1].score > trials[-2].score + _EARLY_STOP_MARGIN:
                break
        return min(trials, key=lambda trial: trial.score)


def check_regression(settings: ModelConfig) -> RidgeConfig:
    """Return `settings` if they are those of a ridge regression, the only kind that is tuned."""
    if not isinstance(settings, RidgeMixin):
        raise ParcError("Only the settings of a reservoir can be scored and tuned.")
    return cast(RidgeConfig, settings)


def split_outer_groups(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """Group `recordings` by ε: the lowest fifth of the values, the highest fifth, and any rest."""
    values = np.unique([recording.parameter for recording in recordings])
    count = max(1, len(values) // 5)
    parts = (values[:count], values[-count:], values[count:-count])
    return [group for part in parts if (group := [r for r in recordings if r.parameter in part])]
