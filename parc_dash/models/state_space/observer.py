"""The state-space model: its settings, its fitted map, and the filter that estimates its state.

It has the polynomial features of the next-generation reservoir. Ridge regression treats noisy
inputs as exact, and so overestimates damping. This model's likelihood instead separates
measurement noise from process noise.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from parc_dash.arrays import Array, Matrix, Series, State, States, Tangents
from parc_dash.config import BaseConfig, define_field
from parc_dash.exceptions import ParcError, check_shape
from parc_dash.models.base import BaseReservoir, LearnedMap, ModelKind, Posterior, SizeLimits
from parc_dash.models.scaling import Scaling
from parc_dash.models.state_space import selection
from parc_dash.models.state_space.fitting import FitState
from parc_dash.models.state_space.posterior import compute_posterior_arrays
from parc_dash.models.state_space.predictor import NOISE_FLOOR, PolynomialDynamics
from parc_dash.recording import Recording

_MAX_DEGREE = 9
_MAX_UNREDUCED_VARIABLES, _MAX_CHANNELS = 4, 6
"""More variables than the first number are reduced to at most the second number of components."""
_MIN_VARIANCE_FRACTION = 1e-3
"""A component is dropped if its lag-1 covariance is below this fraction of the largest."""
_MEMORY_STEPS = 50
"""The number of steps in which the filter converges."""
_COVARIANCE_INFLATION = 0.02
"""The fraction of each squared error that is added to the state covariance, to track a jump."""
_FILTER_STATE_BOUND = 10
"""The filter's state is clipped to this many standard deviations."""
_DIFFERENCE_STEP = 1e-5


class StateSpace(BaseConfig, frozen=True):
    """Settings of polynomial equations that are fitted by the prediction-error method.

    A setting that is left on auto is selected by the evidence.

    Examples
    --------
    >>> StateSpace(hidden=1).degree is None
    True
    """

    kind: ClassVar[ModelKind] = ModelKind(
        "state-space",
        "State space",
        "terms",
        "Try another degree or number of hidden states.",
        has_neurons=False,
    )
    seed: ClassVar[int] = 0
    washout: ClassVar[int] = 0

    degree: int | None = define_field(
        None, "degree", "p", "Degree", "The highest total degree of a term.",
        limits=(2, _MAX_DEGREE), slider=(2, 7, 1),
    )  # fmt: skip
    hidden: int | None = define_field(
        None, "hidden", "h", "Hidden states", "The number of unmeasured state variables.",
        limits=(0, selection.MAX_HIDDEN_STATES), slider=(0, selection.MAX_HIDDEN_STATES, 1),
    )  # fmt: skip
    form: Literal["auto", "flow", "map"] = define_field(
        "auto", "form", "", "Form", "Whether the terms give a rate of change or the next step."
    )

    def fit(self, recordings: Sequence[Recording]) -> tuple[LearnedMap, int | None]:
        """Return the model with the highest evidence, and its `memory_steps`."""
        return self.fit_candidates(recordings, lambda _: None, SizeLimits())[0][0], _MEMORY_STEPS

    @np.errstate(all="ignore")
    def fit_candidates(
        self, recordings: Sequence[Recording], progress: Callable[[float], None],
        limits: SizeLimits,
    ) -> tuple[list[Observer], int]:  # fmt: skip
        """Return the models with competitive evidence, best first, and their `memory_steps`."""
        scaling = Scaling.from_recordings(recordings)
        series = [scaling.scale_values(recording.values) for recording in recordings]
        channels = _find_channels(series, limits.dimension or _MAX_CHANNELS)
        size = channels.shape[1] + (self.hidden or 0)
        if not selection.is_within_weight_limit(size, self.degree or 2):
            raise ParcError(
                f"{size} equations of degree {self.degree or 2} have more than "
                f"{selection.MAX_WEIGHTS} weights. Lower the degree or the hidden states."
            )
        series = [values @ channels for values in series]
        parameters = [scaling.encode_parameters(recording) for recording in recordings]
        is_flow = None if self.form == "auto" else self.form == "flow"
        structure = selection.ModelStructure(self.hidden, is_flow, self.degree, limits)
        try:
            fits = selection.select_fits(series, parameters, structure, progress)
            observers = [_build_observer(fit, fits[0].evidence, scaling, channels) for fit in fits]
        except np.linalg.LinAlgError:
            raise ParcError("No smooth equations fit these recordings.") from None
        return observers, _MEMORY_STEPS

    def restore_reservoir(self, scaling: Scaling, arrays: Mapping[str, Array]) -> Observer:
        """Return the model with stored `arrays` and zero weights."""
        channel_count, group_count = len(arrays["noise"]), len(arrays["values_of_groups"])
        size = channel_count + (self.hidden or 0)
        if self.degree is None or not selection.is_within_weight_limit(size, self.degree):
            raise ValueError(f"Invalid degree {self.degree} for {size} equations.")
        monomials = selection.get_terms(size, self.degree, scaling.parameter_count)
        count = size * len(monomials)
        posterior_shapes = {
            "evidence": (), "white": (), "covariance": (count, count), "scatter": (count, count),
            "values_of_groups": (group_count,), "held_out": (group_count, count),
            "local": (group_count, count), "local_covariances": (group_count, count, count),
        }  # fmt: skip
        return Observer(
            self,
            scaling,
            check_shape(arrays["channels"], len(scaling.centre), channel_count),
            PolynomialDynamics(monomials, np.zeros((size, len(monomials))), self.form == "flow"),
            check_shape(arrays["gain"], size, channel_count),
            check_shape(arrays["noise"], channel_count, channel_count),
            {name: check_shape(arrays[name], *shape) for name, shape in posterior_shapes.items()},
        )

    def estimate_matrix_order(self, variable_count: int) -> float:
        """Return infinity: the fit is an iterative search, whose cost no matrix order bounds."""
        return np.inf

    def generate_variants(self) -> Iterator[Self]:
        """Yield nearby degrees."""
        for offset in (-1, 1, 2):
            if 2 <= (degree := (self.degree or 3) + offset) <= _MAX_DEGREE:
                yield self.replace(degree=degree)


def _find_channels(series: Sequence[Series], max_count: int) -> Matrix:
    """Return an orthonormal basis of the directions with significant lag-1 autocovariance.

    A few linearly independent variables are kept as they are.
    """
    variable_count, row_count = series[0].shape[1], sum(map(len, series))
    lagged = sum(values[1:].T @ values[:-1] for values in series) / row_count
    covariance = np.sum([values.T @ values for values in series], axis=0) / row_count
    is_few = variable_count <= min(_MAX_UNREDUCED_VARIABLES, max_count)
    if is_few and np.linalg.matrix_rank(covariance, rtol=1e-9) == variable_count:
        return np.eye(variable_count)
    directions, singular_values, _ = np.linalg.svd(lagged)
    # The largest sample autocovariance that white noise of the same variance would have.
    variances = np.diag(directions.T @ covariance @ directions)
    noise_levels = 3 * np.sqrt(variable_count / row_count) * variances
    thresholds = np.maximum(_MIN_VARIANCE_FRACTION * singular_values[0], noise_levels)
    count = np.logical_and.accumulate(singular_values > thresholds).sum()
    return np.array(directions[:, : np.clip(count, 1, min(max_count, _MAX_CHANNELS))])


def _build_observer(
    fit: FitState, best_evidence: float, scaling: Scaling, channels: Matrix
) -> Observer:
    run, dynamics, channel_count = fit.run, fit.run.predictor.dynamics, channels.shape[1]
    hidden = len(dynamics.weights) - channel_count
    settings = StateSpace(
        degree=fit.degree, hidden=hidden, form="flow" if dynamics.is_flow else "map"
    )
    covariance = np.einsum("tib,tjb->ij", run.errors, run.errors) / run.segments.mask.sum()
    covariance += NOISE_FLOOR**2 * np.eye(channel_count)
    arrays = compute_posterior_arrays(fit, scaling) | {"evidence": fit.evidence - best_evidence}
    return Observer(
        settings, scaling, channels, dynamics, run.predictor.gains[0], covariance, arrays
    )


@dataclass(frozen=True, eq=False)
class Observer(BaseReservoir, LearnedMap):
    """The fitted model. Its state is the noise-free channels and then the hidden coordinates.

    It has no untrained part, so it is its own reservoir.
    """

    settings: StateSpace
    scaling: Scaling
    channels: Matrix
    """Orthonormal columns that project the standardised variables onto the channels."""
    dynamics: PolynomialDynamics
    gain: Matrix
    innovation_covariance: Matrix
    posterior_arrays: dict[str, Any]
    """The fields of `posterior` except `sensitivity`; empty if there is none."""

    @property
    def reservoir(self) -> Observer:
        """The observer itself."""
        return self

    @property
    def readout(self) -> Matrix:
        """The weights of the terms: (equations, terms)."""
        return self.dynamics.weights

    @property
    def size(self) -> int:
        """The number of terms in each equation."""
        return len(self.dynamics.monomials)

    @property
    def output_count(self) -> int:
        """The number of equations."""
        return len(self.dynamics.weights)

    @cached_property
    def posterior(self) -> Posterior | None:
        """The posterior of the weights."""
        if not self.posterior_arrays:
            return None
        return Posterior(**self.posterior_arrays, sensitivity=self._compute_sensitivity)

    def restrict_to_line(self, scaling: Scaling, mixing: Matrix) -> Observer:
        """Return the map on a line. It has no posterior, since the groups do not lie on it."""
        monomials, weights = self.dynamics.monomials.restrict_to_line(self.readout, mixing)
        dynamics = PolynomialDynamics(monomials, weights, self.dynamics.is_flow)
        return replace(self, scaling=scaling, dynamics=dynamics, posterior_arrays={})

    def with_readout(self, readout: Matrix) -> Observer:
        """Return a copy with the weights `readout`."""
        return replace(self, dynamics=replace(self.dynamics, weights=readout))

    def export_arrays(self) -> dict[str, Array]:
        """Return all arrays except the weights."""
        arrays = {"channels": self.channels, "gain": self.gain, "noise": self.innovation_covariance}
        return arrays | self.posterior_arrays

    def observe(self, states: Array) -> Array:
        """Return the samples that `states` of shape (..., dimension) predict."""
        return self.scaling.decode(states[..., : self.channels.shape[1]] @ self.channels.T)

    def step(self, state: State, parameter: float) -> State:
        """Return f(x, ε)."""
        return self._advance(state, parameter)

    def compute_jacobian(self, state: State, parameter: float) -> Matrix:
        """Return ∂f/∂x."""
        return np.asarray(self._differentiate(state[:, None], parameter)[0][0])

    @np.errstate(all="ignore")
    def propagate_tangents(
        self, states: States, tangents: Tangents, parameters: Array | float
    ) -> tuple[States, Tangents]:
        """Step a batch of states and apply each one's Jacobian to its tangent vectors."""
        jacobians = self._differentiate(states, parameters)[0]
        return self._advance(states, parameters), np.einsum("bij,jkb->ikb", jacobians, tangents)

    @np.errstate(all="ignore")
    def run(self, states: States, parameters: Array, steps: int) -> tuple[Array, States]:
        """Return the closed-loop outputs, (batch, steps, variables), and the final states."""
        orbit, scaled = np.empty((steps, *states.shape)), self.scaling.scale_parameter(parameters)
        for row in orbit:
            row[:], states = states, self.dynamics.step(states, scaled)
        return self.observe(orbit.transpose(2, 0, 1)), states

    @np.errstate(all="ignore")
    def run_open_loop(self, histories: Sequence[Series], parameters: Sequence[float]) -> States:
        """Run an extended Kalman filter. A shorter history is padded with its first sample."""
        states: States = np.zeros((self.output_count, len(histories)))
        if not (length := max(map(len, histories))):
            return states
        nonempty = [history if len(history) else self.scaling.centre[None] for history in histories]
        padded = [np.pad(rows, ((length - len(rows), 0), (0, 0)), "edge") for rows in nonempty]
        covariances: Array = np.tile(np.eye(self.output_count), (len(histories), 1, 1))
        values = np.array(parameters)
        for samples in np.stack(padded, axis=1):
            states, covariances = self._assimilate(states, covariances, samples)
            jacobians = self._differentiate(states, values)[0]
            covariances = np.clip(jacobians @ covariances @ jacobians.mT, -1e3, 1e3)
            states = self._advance(states, values)
        return states

    @np.errstate(all="ignore")
    def step_open_loop(self, states: States, samples: Series, parameters: Array) -> States:
        """Correct each state by its row of `samples`, and step."""
        return self._advance(self._assimilate(states, np.zeros((1, 1, 1)), samples)[0], parameters)

    @np.errstate(all="ignore")
    def step_perturbed(self, states: States, changes: Series, parameters: Array) -> States:
        """Add `changes` directly to the channels, since the filter would attenuate them; step."""
        offsets = np.zeros(states.shape)
        offsets[: self.channels.shape[1]] = (changes / self.scaling.scale @ self.channels).T
        return self._advance(states + offsets, parameters)

    def _assimilate(
        self, states: States, covariances: Array, samples: Series
    ) -> tuple[States, Array]:
        """Correct `states` by the fitted gain, then by a Kalman update with inflated covariance."""
        measured = slice(self.channels.shape[1])
        measurements = (self.scaling.scale_values(samples) @ self.channels).T
        states = states + self.gain @ (measurements - states[measured])
        errors = (measurements - states[measured]).T
        inflation = _COVARIANCE_INFLATION * np.square(errors).mean(axis=1)
        covariances = covariances + inflation[:, None, None] * np.eye(len(states))
        cross = covariances[:, measured]
        gains = np.linalg.solve(cross[..., measured] + self.innovation_covariance, cross).mT
        states = states + (gains @ errors[..., None])[..., 0].T
        return states.clip(-_FILTER_STATE_BOUND, _FILTER_STATE_BOUND), covariances - gains @ cross

    @np.errstate(all="ignore")
    def _advance(self, states: Array, parameters: Array | float) -> Array:
        return self.dynamics.step(states, self.scaling.scale_parameter(parameters))

    def _differentiate(
        self, states: States, parameters: Array | float
    ) -> tuple[Array, Array, Array]:
        return self.dynamics.differentiate(states, self.scaling.scale_parameter(parameters))

    def _compute_sensitivity(self, states: Array, parameter: float) -> Array:
        """Implement `Posterior.sensitivity`, with ∂f/∂ε by a central difference."""
        _, adjoints, features = self._differentiate(states.T, parameter)
        scaled, step = self.scaling.scale_parameter(parameter), _DIFFERENCE_STEP
        above, below = (self.dynamics.step(states.T, scaled + offset) for offset in (step, -step))
        by_parameter = (above - below).T[..., None] / (2 * step * self.scaling.span)
        by_weight = (adjoints @ features).reshape(*states.shape, -1)
        return np.concatenate([by_parameter, by_weight], axis=2)
