"""How large each weight is expected to be, learned from the evidence (MacKay, 1992).

Each weight has a width of its own, about a value that falls with its degrees in x and in ε. Widths
of like terms go together. So terms that the data rule out shrink away and take their kin along,
while those that the data cannot see keep their share of the doubt.
"""
# MERGED DOCSTRING: Minimising the prediction errors by Levenberg and Marquardt's method.

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
lazy import scipy
lazy from scipy import linalg

from parc_dash.arrays import Array, Matrix, States
from parc_dash.models.monomials import Monomials
from parc_dash.models.scaling import split_parameters
from parc_dash.models.state_space.predictor import (
    INITIAL_STATE_STD,
    NOISE_FLOOR,
    FilterRun,
    NormalEquations,
    PolynomialDynamics,
    Predictor,
    WhitenessTest,
)
from parc_dash.models.state_space.segments import Segments, fit_embedding

_STATE_DEGREE_RATIO, _PARAMETER_DEGREE_RATIO = 0.1, 0.05
"""Expected ratios of successive terms: across one spread of the data, and one recorded range."""
_TERM_LOG_STD, _DEGREE_LOG_STD, _TREND_LOG_STD = 0.8, 1.0, 1.0
"""Standard deviations of a width's logarithm: its own, what it shares with terms of the same
degrees, and what it shares for each degree with all the others."""
_GAIN_STD, _GAIN_SLOPE_STD = 0.7, 0.1
"""Widths for the filter's gain, and for its change across the recorded range."""
_ZERO_GAIN_STD, _PRIOR_UPDATE_COUNT = 1e-9, 3


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """Independent Gaussians about zero, for the weights and then the gains."""

    monomials: Monomials
    linear_scale: float
    """The expected size of a linear term."""
    log_scales: Matrix
    """The logarithm of each width over its expected value: (equations, products)."""
    gain_count: int
    has_process_noise: bool = True
    """Whether noise may drive the system. If not, the gains are held at zero."""

    @classmethod
    def from_monomials(
        cls, products: Monomials, dimension: int, channels: int, rate: float
    ) -> Self:
        """Return the expected widths."""
        return cls(products, rate, np.zeros((dimension, len(products))), dimension * channels)

    def extend(self, products: Monomials) -> Self:
        """Return it for products of a higher degree, whose widths follow the trend so far."""
        known = products.embed_weights(self.monomials, np.ones(self.log_scales.shape)).ravel() > 0
        offsets = products.embed_weights(self.monomials, self.log_scales)
        kinship = _compute_hyperprior(products, len(offsets))[0][:, known]
        trend = kinship @ np.linalg.solve(kinship[known], offsets.ravel()[known])
        return replace(self, monomials=products, log_scales=trend.reshape(offsets.shape))

    @property
    def precisions(self) -> Array:
        """One over the variance of each unknown."""
        gains = np.repeat(
            [_GAIN_STD, _GAIN_SLOPE_STD] if self.has_process_noise else [_ZERO_GAIN_STD] * 2,
            self.gain_count,
        )
        in_state, in_parameter = _count_excess_degrees(self.monomials)
        expected = (
            self.linear_scale
            * _STATE_DEGREE_RATIO**in_state
            * _PARAMETER_DEGREE_RATIO**in_parameter
        )
        return np.append((expected * np.exp(self.log_scales)) ** -2, gains**-2.0)

    @property
    def hyperprior_cost(self) -> float:
        """Minus the logarithm of the widths' own probability."""
        offsets = self.log_scales.ravel()
        return float(
            offsets @ _compute_hyperprior(self.monomials, len(self.log_scales))[1] @ offsets / 2
        )

    def maximise_evidence(self, information: Matrix, pull: Array) -> Self:
        """Move the widths towards the best evidence, for a likelihood exp(pull·θ − θᵀHθ/2)."""
        prior, weights = self, slice(self.log_scales.size)
        stiffness = _compute_hyperprior(self.monomials, len(self.log_scales))[1]
        for _ in range(_PRIOR_UPDATE_COUNT):
            precisions = prior.precisions
            covariance = invert_positive_definite(information + np.diag(precisions))[0]
            used = (precisions * (covariance @ pull) ** 2)[weights]
            fixed = (1 - precisions * np.diag(covariance))[weights]
            slope = used - fixed - stiffness @ prior.log_scales.ravel()
            curvature = stiffness + np.diag(
                2 * np.sqrt(np.abs(used * fixed)) + 0.3 * np.abs(used - fixed)
            )
            change = np.linalg.solve(curvature, slope)
            change = np.clip(change, -1, 1).reshape(self.log_scales.shape)
            prior = replace(prior, log_scales=prior.log_scales + change)
        return prior


def _count_excess_degrees(products: Monomials) -> tuple[Array, Array]:
    """Count the factors past those of a linear term. A constant and a push by ε have none."""
    in_state, in_parameter = products.degrees.T
    return np.maximum(in_state - 1, 0), np.maximum(in_parameter - (in_state == 0), 0)


@lru_cache(maxsize=16)
def _compute_hyperprior(products: Monomials, equations: int) -> tuple[Matrix, Matrix]:
    """Return the covariance of the widths' logarithms, and its inverse."""
    orders = np.column_stack([*_count_excess_degrees(products), np.ones(len(products))])
    alike = (products.degrees[:, None] == products.degrees).all(axis=2)
    shared = _TREND_LOG_STD**2 * orders @ orders.T + _DEGREE_LOG_STD**2 * alike
    within = np.eye(equations) + 1  # half is common to all the equations
    covariance = np.kron(within / 2, shared) + _TERM_LOG_STD**2 * np.eye(equations * len(products))
    return covariance, invert_positive_definite(covariance)[0]


def invert_positive_definite(matrix: Matrix) -> tuple[Matrix, float]:
    """Return the inverse of a positive matrix whose rows differ hugely in size, and its log det."""
    scale = np.abs(np.diag(matrix)) ** -0.5
    scaled = matrix * np.outer(scale, scale)
    scaled.flat[:: len(scale) + 1] += 1e-12  # rounding in the sums must not make it indefinite
    factor = linalg.cholesky(scaled, lower=True, check_finite=False)
    half = linalg.lapack.dtrtri(factor, lower=True)[0] * scale
    return half.T @ half, float(2 * np.log(np.diag(factor) / scale).sum())


_COST_TOLERANCE = 0.5
"""A gain in log probability below this moves no answer by as much as its own error."""
_MIN_GAIN = 0.015
"""Below this, no noise drives the system. A gain left free would turn negative and unstable."""
_MARQUARDT_SCALE = 1e-4
"""The share of each unknown's own curvature in one unit of damping."""
_MAX_DAMPING_ATTEMPTS, _PROGRESS_WINDOW = 6, 4
"""Times that a step is damped tenfold, and steps over which progress is judged."""
_INITIAL_PENALTY_FACTOR = 100
"""The first regression counts one sample in so many, which keeps its higher terms small."""
_INITIAL_NOISE_RATIOS = (0.3, 0.01)
"""Ratios of driving noise to measurement noise, whose gains a fit may start from."""


@dataclass(frozen=True, eq=False)
class FitState:
    """A predictor on its way through the stretches, with the prior that it is judged by."""

    run: FilterRun
    prior: WeightPrior
    embedding: Matrix
    """Takes a window of samples to a guess at the state."""
    damping: float = 0.0
    is_converged: bool = False

    @cached_property
    def start_estimates(self) -> States:
        """Where each stretch seems to start."""
        return _estimate_starts(self.run.segments, self.embedding)

    @cached_property
    def equations(self) -> NormalEquations:
        """The errors, linearised here."""
        return self.run.build_normal_equations(self.start_estimates)

    @cached_property
    def evidence(self) -> float:
        """The log probability of the data under this form of model, by Laplace's method."""
        precisions = self.prior.precisions
        volume = invert_positive_definite(self.equations.totals[0] + np.diag(precisions))[1]
        occam = (volume - np.log(precisions).sum()) / 2 + self.equations.start_cost
        return float(-self.cost - occam - self.prior.hyperprior_cost)

    @property
    def degree(self) -> int:
        """The most factors in a term."""
        return int(self.prior.monomials.degrees[:, 0].max())

    @cached_property
    def whiteness(self) -> WhitenessTest:
        """What it leaves unexplained."""
        return WhitenessTest.from_run(self.run)

    def optimise(self, steps: int, rival: float = -np.inf) -> FitState:
        """Take up to so many steps, but give up once the evidence of a `rival` is out of reach."""
        fits = [self]
        while len(fits) <= steps and not fits[-1].is_converged:
            fits.append(fits[-1]._iterate())
            if len(fits) > _PROGRESS_WINDOW:
                pace = (fits[-1].evidence - fits[-_PROGRESS_WINDOW].evidence) / (
                    _PROGRESS_WINDOW - 1
                )
                if (
                    pace < _COST_TOLERANCE
                    or fits[-1].evidence + pace * (steps + 1 - len(fits)) < rival
                ):
                    break
        return max(fits[-_PROGRESS_WINDOW:], key=lambda each: each.evidence)

    def with_segments(self, stretches: Segments) -> FitState:
        """Carry the model over to other stretches, with the gain that suits them best."""
        predictor, guesses = self.run.predictor, _estimate_starts(stretches, self.embedding)
        gains = [predictor.gains, *_compute_kalman_gains(predictor, stretches, guesses)]
        tracks = [replace(predictor, gains=each).run_filter(stretches, guesses) for each in gains]
        best = min(tracks, key=lambda each: each.cost)
        return FitState(
            best,
            replace(self.prior, has_process_noise=bool(best.predictor.gains.any())),
            self.embedding,
        )

    def with_monomials(self, products: Monomials) -> FitState:
        """Return the same model with room for more terms."""
        predictor = self.run.predictor
        weights = products.embed_weights(predictor.dynamics.monomials, predictor.dynamics.weights)
        wider = replace(
            predictor, dynamics=PolynomialDynamics(products, weights, predictor.dynamics.is_flow)
        )
        prior = self.prior.extend(products)
        return FitState(replace(self.run, predictor=wider), prior, self.embedding)

    def with_zero_gain(self) -> FitState:
        """Return it with no gain."""
        predictor = replace(self.run.predictor, gains=0 * self.run.predictor.gains)
        track = predictor.run_filter(self.run.segments, self.run.starts)
        return FitState(track, replace(self.prior, has_process_noise=False), self.embedding)

    def _iterate(self) -> FitState:
        information, score = self.equations.totals
        prior = self.prior.maximise_evidence(
            information, information @ self.run.predictor.unknowns + score
        )
        cost, damping = self._compute_cost(self.run, prior.precisions), self.damping
        for retreat in range(_MAX_DAMPING_ATTEMPTS):
            trial = self._take_step(prior, damping)
            if not retreat and trial.cost > cost + _COST_TOLERANCE:
                # The valley curves, and a second step often leads back into it further down.
                with suppress(np.linalg.LinAlgError):
                    trial = trial._take_step(trial.prior, damping)
            # A gain near zero can always buy a little of the likelihood, but no evidence.
            allowance = (
                4
                * prior.gain_count
                * (prior.has_process_noise and not trial.prior.has_process_noise)
            )
            if (gain := cost + allowance - trial.cost) > -_COST_TOLERANCE:
                done = gain < _COST_TOLERANCE and damping <= 1
                return replace(trial, damping=damping / 10 * (damping > 0.1), is_converged=done)
            damping = max(1, 10 * damping)
        return replace(self, is_converged=True)

    def _take_step(self, prior: WeightPrior, damping: float) -> FitState:
        """Take one step, whether or not it helps."""
        predictor, (information, score) = self.run.predictor, self.equations.totals
        unknowns, gains = predictor.unknowns, np.s_[-predictor.gains.size :]
        extra = damping * (prior.precisions + _MARQUARDT_SCALE * np.diag(information))

        def proposal(precisions: Array) -> Array:
            covariance = invert_positive_definite(information + np.diag(precisions + extra))[0]
            return np.asarray(covariance @ (score - precisions * unknowns))

        step = proposal(prior.precisions)
        if np.diag((unknowns + step)[gains].reshape(predictor.gains.shape)[0]).max() < _MIN_GAIN:
            prior = replace(prior, has_process_noise=False)
            step = proposal(prior.precisions)
            step[gains] = -unknowns[gains]
        moves = self.equations.start_steps @ np.append(
            -step, 1 / (1 + _MARQUARDT_SCALE**0.5 * damping)
        )
        moved = predictor.with_unknowns(unknowns + step)
        return FitState(
            moved.run_filter(self.run.segments, self.run.starts + moves.T), prior, self.embedding
        )

    @property
    def cost(self) -> float:
        """Minus the log probability of the unknowns."""
        return self._compute_cost(self.run, self.prior.precisions)

    def _compute_cost(self, track: FilterRun, precisions: Array) -> float:
        strayed = np.square((track.starts - self.start_estimates) / INITIAL_STATE_STD).sum()
        try:
            return float(track.cost + (precisions @ track.predictor.unknowns**2 + strayed) / 2)
        except np.linalg.LinAlgError:
            return np.inf


def _estimate_starts(stretches: Segments, matrix: Matrix) -> States:
    """Guess each stretch's first state from its first window."""
    length = (len(matrix) - 1) // stretches.samples.shape[1]
    windows = stretches.samples[:length].reshape(len(matrix) - 1, -1)
    return np.asarray(matrix[:-1].T @ windows + matrix[-1:].T)


def initialise_fit(
    stretches: Segments, products: Monomials, hidden: int, is_flow: bool, window: int
) -> FitState:
    """Regress the steps between guessed states, and give the filter a gain that is stable."""
    channels = stretches.samples.shape[1]
    matrix, size = fit_embedding(stretches, hidden, window), channels + hidden
    windows, whole = stretches.get_windows(window)
    states = windows @ matrix[:-1] + matrix[-1]
    before, after = states[:-1][whole[1:]], states[1:][whole[1:]]
    fixed = [
        *split_parameters(stretches.parameters[: len(states) - 1][whole[1:]]),
        np.ones(len(before)),
    ]
    linear = np.linalg.lstsq(np.column_stack([before, *fixed]), after)[0][:size].T
    rate = float(np.linalg.norm(linear - np.eye(size)) / np.sqrt(size)) + NOISE_FLOOR
    prior = WeightPrior.from_monomials(products, size, channels, rate)
    places = (before + after) / 2 if is_flow else before
    features = products(np.vstack([places.T, *fixed]))
    noise = (after - before @ linear.T).var(axis=0).mean()
    penalty = _INITIAL_PENALTY_FACTOR * noise * prior.precisions[: len(products)]
    weights = (
        invert_positive_definite(features @ features.T + np.diag(penalty))[0]
        @ features
        @ (after - before)
    )
    # On noisy guesses the higher terms can throw the filter off, and a linear start is the safer.
    plain, low = np.zeros(weights.shape), products.degrees.sum(axis=1) <= 1
    plain[low] = np.linalg.lstsq(features[low].T, after - before)[0]
    guesses, no_gain = _estimate_starts(stretches, matrix), np.zeros((2, size, channels))
    starts = [
        Predictor(PolynomialDynamics(products, each.T, is_flow), no_gain)
        for each in (weights, plain)
    ]
    tracks = [
        replace(each, gains=gains).run_filter(stretches, guesses)
        for each in starts
        for gains in _compute_kalman_gains(each, stretches, guesses)
    ]
    return FitState(min(tracks, key=lambda each: each.cost), prior, matrix)


def _compute_kalman_gains(predictor: Predictor, stretches: Segments, states: States) -> list[Array]:
    """Return Kalman's gains for the mean linearisation, with much and with little driving noise."""
    linear = predictor.dynamics.differentiate(states, stretches.parameters[0])[0].mean(axis=0)
    linear *= 0.99 / max(1, np.abs(np.linalg.eigvals(linear)).max())
    size, channels = predictor.gains.shape[1:]
    gains = []
    for ratio in _INITIAL_NOISE_RATIOS:
        noises = ratio * np.eye(size), np.eye(channels)
        doubt = scipy.linalg.solve_discrete_are(linear.T, np.eye(size, channels), *noises)
        gain = doubt[:, :channels] @ np.linalg.inv(doubt[:channels, :channels] + noises[1])
        gains.append(np.array([gain, 0 * gain]))
    return gains
