"""One step of a polynomial map or flow, and its exact derivatives."""
# MERGED DOCSTRING: The filter that runs through the recordings, its errors, and how they depend on the unknowns.
# MERGED DOCSTRING: At each step the state is nudged towards the sample and then advanced (Ljung, System
# MERGED DOCSTRING: Identification, section 4.3): x ← f(x + K(y − Cx), ε), where C picks the measured coordinates.
# MERGED DOCSTRING: Noise in the measurement alone gives K = 0, a free run. Noise that drives the system gives K near 1.
# MERGED DOCSTRING: What a fit has left unexplained.

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from parc_dash.arrays import Array, Matrix, States
from parc_dash.models.monomials import Monomials
from parc_dash.models.state_space.segments import Segments
from parc_dash.threads import count_cores, map_in_threads

_STATE_BOUND = 30.0
"""Standard deviations at which a state is held, since a polynomial that escapes would overflow."""
_EULER, _RUNGE_KUTTA = ((0.0, 1.0),), ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))
"""For each stage: how far along the previous slope it is taken, and its share of the step."""


@dataclass(frozen=True, eq=False)
class PolynomialDynamics:
    """x ↦ x + Wφ(x, p), or one classical Runge-Kutta step of ẋ = Wφ(x, p).

    The two can fit the same data, but a flow's equations are far simpler than its sampled map.
    States are columns, as in (dimension, batch). Two parameters are given as p + iq.
    """

    monomials: Monomials
    weights: Matrix
    is_flow: bool

    def step(self, states: Array, parameters: Array | float) -> Array:
        """Return the next states."""
        inputs = self._build_inputs(states, parameters)
        place, total = inputs[: len(states)], states.copy()
        slope = place
        for along, share in self._stages:
            if along:
                np.add(states, along * slope, out=place)
            slope = self.weights.dot(self.monomials(inputs))
            total += share * slope
        np.fmin(total, _STATE_BOUND, out=total)
        np.fmax(total, -_STATE_BOUND, out=total)
        return total

    @np.errstate(all="ignore")
    def differentiate(self, states: Array, parameters: Array | float) -> tuple[Array, Array, Array]:
        """Return ∂f/∂x as (batch, n, n), and two factors whose product is ∂f/∂W.

        They are (batch, n·n, stages) and (batch, stages, products).
        """
        inputs, (size, batch) = self._build_inputs(states, parameters), states.shape
        features = np.empty((len(self._stages), len(self.monomials), batch))
        for stage, (along, _) in enumerate(self._stages):
            if along:
                inputs[:size] = states + along * (self.weights @ features[stage - 1])
            features[stage] = self.monomials(inputs)
        slopes = (features.transpose(0, 2, 1) @ self._gradient).reshape(-1, batch, size, size)
        identity = np.eye(size)
        effects, jacobians = np.empty((batch, size, size, len(features))), identity
        later: Array | float = 0.0
        for stage, (along, share) in reversed(list(enumerate(self._stages))):
            effects[..., stage] = effect = share * identity + later
            through = effect @ slopes[stage]
            jacobians, later = jacobians + through, along * through
        return jacobians, effects.reshape(batch, size * size, -1), features.transpose(2, 0, 1)

    @property
    def _stages(self) -> tuple[tuple[float, float], ...]:
        return _RUNGE_KUTTA if self.is_flow else _EULER

    @cached_property
    def _gradient(self) -> Matrix:
        return self.monomials.differentiate(self.weights).reshape(-1, len(self.monomials)).T

    def _build_inputs(self, states: Array, parameters: Array | float) -> Array:
        size = len(states)
        inputs = np.empty((size + self.monomials.parameter_count + 1, *states.shape[1:]))
        inputs[:size], inputs[size], inputs[-1] = states, parameters.real, 1
        if self.monomials.parameter_count > 1:
            inputs[-2] = parameters.imag
        return inputs


_STUDENT_DOF = 12
"""Errors follow Student's t with this many degrees of freedom, so that a glitch pulls little."""
NOISE_FLOOR = 1e-4
"""Errors below this share of the spread are not worth the time that it takes to remove them."""
INITIAL_STATE_STD = 0.5
"""How far a stretch may start from the first guess. This also fixes the hidden coordinates."""
_MAX_BLOCK_VALUES, _MAX_THREADS = 800_000, 4
"""Derivatives that one thread holds at once, and how many threads are worth starting."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A field with the gain K₀ + pK₁, as (2, dimension, channels)."""

    dynamics: PolynomialDynamics
    gains: Array

    @property
    def unknowns(self) -> Array:
        """The weights and the gains in one vector."""
        return np.append(self.dynamics.weights, self.gains)

    def with_unknowns(self, unknowns: Array) -> Predictor:
        """Return the predictor of the same form that has these."""
        weights, gains = np.split(unknowns, [self.dynamics.weights.size])
        field = PolynomialDynamics(
            self.dynamics.monomials,
            weights.reshape(self.dynamics.weights.shape),
            self.dynamics.is_flow,
        )
        return Predictor(field, gains.reshape(self.gains.shape))

    @np.errstate(all="ignore")
    def run_filter(self, stretches: Segments, starts: States) -> FilterRun:
        """Run through the stretches."""
        steps, channels, _ = stretches.samples.shape
        errors, states = np.empty(stretches.samples.shape), np.empty((steps, *starts.shape))
        state, (level, slope) = starts, self.gains
        for sample, present, p, error, nudged in zip(
            stretches.samples, stretches.mask, stretches.parameters, errors, states, strict=True
        ):
            np.multiply(sample - state[:channels], present, out=error)
            np.add(state, level.dot(error) + p.real * slope.dot(error), out=nudged)
            state = self.dynamics.step(nudged, p)
        return FilterRun(self, stretches, starts, states, errors)


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The Gauss-Newton equations for the unknowns, with each stretch's start eliminated."""

    information: Array
    """(groups, unknowns, unknowns)."""
    scores: Matrix
    """The slope of each stretch's log likelihood: (stretches, unknowns)."""
    start_steps: Array
    """Each start's best change is this times (−step, 1): (stretches, dimension, unknowns + 1)."""
    start_cost: float
    """What the freedom of the starts takes from the log evidence."""

    @classmethod
    def concatenate(cls, parts: Iterable[NormalEquations]) -> NormalEquations:
        """Add up those of consecutive stretches, holding one information matrix at a time."""
        information, scores, steps, cost = np.zeros(1), [], [], 0.0
        for each in parts:
            information, cost = information + each.information, cost + each.start_cost
            scores.append(each.scores)
            steps.append(each.start_steps)
        return cls(information, np.concatenate(scores), np.concatenate(steps), cost)

    @cached_property
    def totals(self) -> tuple[Matrix, Array]:
        """The information and the score of all the stretches together."""
        return self.information.sum(axis=0), self.scores.sum(axis=0)


@dataclass(frozen=True, eq=False)
class FilterRun:
    """A run of the predictor: its states after each nudge, and its errors before."""

    predictor: Predictor
    segments: Segments
    starts: States
    states: Array
    errors: Array

    @cached_property
    def _noise(self) -> tuple[Array, Array, float]:
        """Fit each group's noise. Return each stretch's whitening, the weights, and the cost."""
        present, members = self.segments.mask, self.segments.membership
        errors, channels = self.errors.transpose(2, 0, 1), self.errors.shape[1]
        counts, weights, floor = (
            members @ present.sum(axis=0),
            present.T,
            NOISE_FLOOR**2 * np.eye(channels),
        )
        for _ in range(4):
            sums = np.tensordot(members, (errors.mT * weights[:, None]) @ errors, 1)
            scatter = sums / (members @ weights.sum(axis=1))[:, None, None] + floor
            whitening = np.linalg.inv(np.linalg.cholesky(scatter))
            white = errors @ whitening[self.segments.groups].mT
            distances = np.einsum("btc,btc->bt", white, white)
            weights = present.T * (_STUDENT_DOF + channels) / (_STUDENT_DOF + distances)
        weights *= self._valid_mask.T
        cost = (_STUDENT_DOF + channels) * np.log1p(distances / _STUDENT_DOF).sum()
        cost += counts @ np.linalg.slogdet(scatter)[1]
        return whitening[self.segments.groups], weights, float(cost / 2)

    @cached_property
    def _valid_mask(self) -> Array:
        """Whether each step is a sample, and comes before the filter has lost the stretch."""
        near = np.logical_and.accumulate(np.abs(self.states).max(axis=1) < _STATE_BOUND / 2)
        held: Array = self.segments.mask * near
        return held

    @property
    def cost(self) -> float:
        """Minus the log likelihood, up to a constant."""
        return self._noise[2]

    @property
    def whitened_errors(self) -> Array:
        """The errors in units of the noise, with glitches damped: (stretches, steps, channels)."""
        whitening, weights, _ = self._noise
        white: Array = self.errors.transpose(2, 0, 1) @ whitening.mT * np.sqrt(weights)[..., None]
        return white

    def build_normal_equations(self, guesses: States) -> NormalEquations:
        """Linearise the errors. `guesses` are where the stretches were first thought to start."""
        (size, count), unknowns = self.starts.shape, len(self.predictor.unknowns)
        blocks = -(-count * len(self.states) * size * unknowns // _MAX_BLOCK_VALUES)
        edges = np.linspace(0, count, min(count, blocks + blocks % 2 * (blocks > 1)) + 1).astype(
            int
        )
        strayed, _ = (guesses - self.starts).T / INITIAL_STATE_STD, self._noise

        def summed(ends: Sequence[tuple[int, int]]) -> NormalEquations:
            parts = (self._linearise_block(slice(*each), strayed[slice(*each)]) for each in ends)
            return NormalEquations.concatenate(parts)

        shares = np.array_split(
            list(pairwise(edges)), min(count_cores(), _MAX_THREADS, len(edges) - 1)
        )
        return NormalEquations.concatenate(
            map_in_threads(summed, [each.tolist() for each in shares])
        )

    @np.errstate(all="ignore")
    def _linearise_block(self, block: slice, strayed: Matrix) -> NormalEquations:
        """Linearise some stretches. `strayed` is how far each starts from its guess, in widths."""
        (whitening, weights, _), size = self._noise, len(self.starts)
        # Student's likelihood curves less than its weights suggest.
        softer = np.sqrt(1 - 2 / (_STUDENT_DOF + self.errors.shape[1] + 2))
        scales = whitening[block, None] * (softer * np.sqrt(weights[block]))[..., None, None]
        slopes = self._compute_sensitivities(block, softer)
        count, steps, channels, width = slopes.shape
        # The guess at a start counts as a few more rows.
        rows = np.zeros((count, steps * channels + size, width))
        np.matmul(scales, slopes, out=rows[:, :-size].reshape(slopes.shape))
        rows[:, -size:, -size:], rows[:, -size:, -size - 1] = (
            np.eye(size) / INITIAL_STATE_STD,
            strayed,
        )
        starts = rows[..., -size:].copy()
        own = starts.mT @ rows
        start_steps = np.linalg.solve(own[..., -size:], own)
        rows -= starts @ start_steps  # projecting them out keeps the sums below positive
        groups, unknowns = self.segments.groups[block], width - size - 1
        information = np.zeros((self.segments.groups[-1] + 1, unknowns, unknowns))
        for group in np.unique(groups):
            flat = rows[slice(*np.searchsorted(groups, [group, group + 1]))].reshape(-1, width)
            information[group] = (flat.T @ flat)[:unknowns, :unknowns]
        scores = (rows[:, None, :, unknowns].copy() @ rows)[:, 0, :unknowns]
        cost = np.linalg.slogdet(own[..., -size:] * INITIAL_STATE_STD**2)[1].sum() / 2
        return NormalEquations(information, scores, start_steps[..., :-size], float(cost))

    def _compute_sensitivities(self, block: slice, softer: float) -> Array:
        """Return ∂(Cx)/∂θ, the error, and ∂(Cx)/∂x₀ in a row: (stretches, steps, channels, ·)."""
        field, gains = self.predictor.dynamics, self.predictor.gains
        errors = self.errors[..., block].transpose(0, 2, 1)
        (steps, count, channels), size = errors.shape, len(self.starts)
        p, present = self.segments.parameters[:-1, block], self._valid_mask[1:, block]
        states = (self.states[:-1, :, block].transpose(1, 0, 2) * present).reshape(size, -1)
        jacobians, effects, features = field.differentiate(states, p.ravel())
        jacobians = np.where(present.reshape(-1, 1, 1), jacobians, 0).reshape(-1, count, size, size)
        weights, unknowns = field.weights.size, field.weights.size + gains.size
        rows = np.empty((steps, count, size, unknowns + 1 + size))
        rows[0], rows[..., unknowns:] = 0, 0
        rows[0, ..., -size:] = np.eye(size)
        effects = effects.reshape(steps - 1, count, size, size, -1)
        features = np.ascontiguousarray(features).reshape(steps - 1, count, 1, *features.shape[1:])
        np.matmul(effects, features, out=rows[1:, ..., :weights].reshape(*effects.shape[:-1], -1))
        nudges = (jacobians[..., None] * errors[:-1, :, None, None]).reshape(
            *jacobians.shape[:3], -1
        )
        along = p.real[..., None, None]
        rows[1:, ..., weights:unknowns] = np.concatenate([nudges, nudges * along], -1)
        jacobians[..., :channels] -= jacobians @ (gains[0] + along * gains[1])
        for closed, before, after in zip(jacobians, rows, rows[1:], strict=False):
            after += closed @ before
        rows[:, :, :channels, unknowns] = errors / softer**2
        return rows[:, :, :channels].transpose(1, 0, 2, 3)


_MAX_LAGS = 12
"""Over which the errors are tested for structure."""
_MAX_WHITE_Z_SCORE = 3
"""Errors that are this many standard deviations from white hide more of the state."""
_MAX_NEGLIGIBLE_FRACTION = 0.03
"""Errors of which less than this share could be predicted leave nothing that matters."""
_MAX_TRANSIENT_WINDOW, _TRANSIENT_START_RATIO, _TRANSIENT_END_RATIO = 40, 9, 1.5
"""Among so many first steps, a burst of errors starts and ends at so many usual variances."""
_TRANSIENT_FLOOR = 10 * NOISE_FLOOR
"""A burst on errors of this size is too small to move the fit."""


class WhitenessTest(NamedTuple):
    """How predictable the errors are from those before them (Ljung and Box's test)."""

    predictable_fraction: float
    """Of their variance."""
    z_score: float
    """Standard deviations from what white noise would give."""

    @classmethod
    def from_run(cls, track: FilterRun) -> Self:
        """Sum the errors' squared correlations over some lags."""
        white, samples = track.whitened_errors, float(track.segments.mask.sum())
        lags, channels = min(_MAX_LAGS, white.shape[1] // 3), white.shape[2]
        flat = np.pad(white, ((0, 0), (0, lags), (0, 0))).reshape(-1, channels)
        flat = flat / np.sqrt(np.square(flat).sum(axis=0) + 1e-300)
        squares = sum(np.square(flat[lag:].T @ flat[:-lag]).sum() for lag in range(1, lags + 1))
        # Fitting each stretch's start leaves about this much correlation in errors that had none.
        fitted = lags * (track.starts.size / samples) ** 2 / channels / 2
        freedom = max(1, lags) * channels**2
        excess = float(squares - fitted - freedom / samples)
        return cls(excess / channels, excess * samples / (2 * freedom) ** 0.5)

    @property
    def is_correlated(self) -> bool:
        """Whether they are surely not white."""
        return self.z_score >= _MAX_WHITE_Z_SCORE

    @property
    def is_nearly_white(self) -> bool:
        """Whether they are white, or as good as."""
        return not self.is_correlated or self.predictable_fraction < _MAX_NEGLIGIBLE_FRACTION


def measure_initial_transient(track: FilterRun) -> int:
    """Return the steps at the start of the stretches with errors far larger than just after."""
    present = track.segments.mask.sum(axis=1)
    squares = np.square(track.errors).sum(axis=(1, 2)) / np.maximum(present, 1)
    early = squares[: max(4, min(len(squares) // 3, _MAX_TRANSIENT_WINDOW))]
    usual = np.median(early[len(early) // 2 :]) + _TRANSIENT_FLOOR**2
    if early[:3].mean() < _TRANSIENT_START_RATIO * usual:
        return 0
    steps = int(np.argmax(np.append(early, 0) < _TRANSIENT_END_RATIO * usual))
    return steps if steps <= len(early) // 2 else 0
