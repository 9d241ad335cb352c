"""The critical eigenvalue at each recorded value of ε, and the errors of a model's quantities.

A model with a likelihood gets its errors from the posterior of its weights, by the delta method.
A regression gets them from its error in free runs. `ErrorModel` is the interface of both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from parc_dash.arrays import Array, Complex, Matrix
from parc_dash.dynamics.branch_points import BranchPoint
from parc_dash.dynamics.continuation import FixedPoint
from parc_dash.dynamics.linear_algebra import (
    compute_eigentriple,
    compute_eigenvectors,
    select_jacobian,
)
from parc_dash.dynamics.periodic_orbits import ReturnMap
from parc_dash.inference.branches import get_imperfection_tolerance
from parc_dash.inference.extrapolation import SYSTEMATIC_ERROR, Z_90, Indicator
from parc_dash.inference.validation import Z_THRESHOLD, ModelValidation
from parc_dash.models.base import Posterior
from parc_dash.models.model import Model
from parc_dash.models.plane import SliceModel


@dataclass(frozen=True, eq=False)
class Mode:
    """One eigenvalue μ at a fixed point of a return map f."""

    return_map: ReturnMap
    point: FixedPoint
    eigenvalue: complex
    posterior: Posterior | None

    @property
    def parameter(self) -> float:
        """The value of ε."""
        return self.point.parameter

    @cached_property
    def period(self) -> float:
        """Steps of the model in one step of the return map."""
        return self.return_map.compute_return_orbit(self.point.state, self.parameter).period

    @cached_property
    def eigenvectors(self) -> tuple[Complex, Complex]:
        """The left one w and the right one v, with wᵀv = 1."""
        jacobian = select_jacobian(self.return_map, self.point.state, self.parameter)
        right, left = compute_eigenvectors(jacobian, self.eigenvalue)
        return left, right

    @cached_property
    def gradient(self) -> Complex:
        """∂μ/∂θ for the weights θ, as the fixed point moves with them. Empty with no posterior."""
        if self.posterior is None:
            return np.empty(0, complex)
        slopes, size = self._derivatives[1], len(self.point.state)
        return np.asarray(slopes[size + 1 :] + slopes[:size] @ self.state_gradient)

    @cached_property
    def state_gradient(self) -> Matrix:
        """The derivative of the fixed point in the weights: (size, weights)."""
        size = len(self.point.state)
        if self.posterior is None:
            return np.empty((size, 0))
        residual = self._derivatives[0]
        return np.asarray(-np.linalg.lstsq(residual[:, :size], residual[:, size + 1 :])[0])

    @property
    def critical_gradient(self) -> Array:
        """Where |μ| = 1, the derivative of that critical value of ε in the weights."""
        residual, slopes = self._derivatives
        rows = np.vstack([residual, (slopes / self.eigenvalue).real])
        unknowns, weights = np.hsplit(rows, [len(rows)])
        return np.asarray(-np.linalg.lstsq(unknowns, weights)[0][-1])

    @cached_property
    def _derivatives(self) -> tuple[Matrix, Complex]:
        """The derivatives of f − x, and of μ, in (x, ε, θ).

        μ = wᵀ(∂f/∂x)v and second derivatives commute, so one central difference of all first
        derivatives along v gives all derivatives of μ.
        """
        assert self.posterior
        step, sensitivity = 1e-5, self.posterior.sensitivity

        def respond(shift: Array | float) -> Matrix:
            return self.return_map.compute_sensitivities(
                self.point.state + step * shift, self.parameter, sensitivity
            )

        first = respond(0)
        _, left, right = compute_eigentriple(first[:, : len(self.point.state)], self.eigenvalue)
        second = sum(
            unit * (respond(part) - respond(-part)) / (2 * step)
            for unit, part in ((1, right.real), (1j, right.imag))
            if part.any()
        )
        return first - np.eye(*first.shape), left @ np.asarray(second)


class ErrorModel(Protocol):
    """The standard errors of what is computed from one model."""

    @property
    def parameters(self) -> Array:
        """The values of ε at which eigenvalues count as measured."""

    def measure(
        self, modes: Sequence[Mode], values: Array, gradients: Matrix
    ) -> tuple[Array, Matrix]:
        """Return what the recordings alone say of the model's `values`, and their covariance.

        There is one value for each of `modes`, with its `gradients` in the weights.
        """

    def correct_margins(self, margins: Indicator, nearest: Mode) -> Indicator:
        """Allow for the bias that is common to all `margins`, the first of which is `nearest`'s."""

    def compute_critical_error(self, mode: Mode) -> float:
        """Return the standard error of the value of ε at which `mode` is on the unit circle."""

    def compute_covariance(self, point: BranchPoint) -> Matrix:
        """Return the covariance of its parameter and its imperfection."""


@dataclass(frozen=True, eq=False)
class PosteriorErrors(ErrorModel):
    """Errors by Laplace's approximation."""

    posterior: Posterior
    bias: float
    """The systematic error, as a fraction of the distance from the data to the transition."""

    @property
    def parameters(self) -> Array:
        """The mean ε of each group of recordings."""
        return self.posterior.values_of_groups

    def measure(
        self, modes: Sequence[Mode], values: Array, gradients: Matrix
    ) -> tuple[Array, Matrix]:
        """Refit the linear terms to each group alone. The shared terms correlate the groups."""
        posterior = self.posterior
        groups = [np.abs(self.parameters - mode.parameter).argmin() for mode in modes]
        covariance = gradients @ posterior.covariance @ gradients.T
        shared = np.diag(covariance).copy()
        local = np.vecdot(gradients, np.matvec(posterior.local_covariances[groups], gradients))
        np.fill_diagonal(covariance, np.maximum(local, 1.01 * shared))
        inflation = np.array(list(map(posterior.compute_standard_error, gradients))) / np.sqrt(
            shared
        )
        shifts = np.vecdot(gradients, posterior.local[groups])
        covariance *= np.outer(inflation, inflation)
        # The refit is one linear step, so a shift that noise cannot explain is itself uncertain.
        excess = np.sign(shifts) * np.maximum(
            np.abs(shifts) - Z_90 * np.sqrt(np.diag(covariance)), 0
        )
        return values + shifts, covariance + (np.outer(excess, excess) + np.diag(excess**2)) / 4

    def correct_margins(self, margins: Indicator, nearest: Mode) -> Indicator:
        """Add the error of truncating the polynomial. The posterior allows for a corner itself."""
        variance = np.square(self.bias * margins.values[0])
        correlation = 1 + 1e-6 * np.eye(len(margins.values))  # the sum must stay invertible
        return replace(margins, covariance=margins.covariance + variance * correlation)

    def compute_critical_error(self, mode: Mode) -> float:
        """Propagate the covariance of the weights, and add the systematic error."""
        return self._add_bias(
            self.posterior.compute_standard_error(mode.critical_gradient), mode.parameter
        )

    def _add_bias(self, error: float, parameter: float) -> float:
        distance = np.abs(self.parameters - parameter).min()
        return float(np.hypot(error, self.bias * distance))

    def compute_covariance(self, point: BranchPoint) -> Matrix:
        """Propagate the covariance of the weights."""
        covariance = point.gradients @ self.posterior.covariance @ point.gradients.T
        errors = np.array(list(map(self.posterior.compute_standard_error, point.gradients)))
        inflation = errors / np.sqrt(np.diag(covariance))
        bias = self._add_bias(0, point.parameter)
        return np.asarray(covariance * np.outer(inflation, inflation) + np.diag([bias**2, 0]))


@dataclass(frozen=True, eq=False)
class RegressionErrors(ErrorModel):
    """Errors from the shift of ε that equals a regression's error on its own recordings."""

    model: Model
    resolution: float

    @property
    def parameters(self) -> Array:
        """Up to five training values. A `Slice` interpolates its values, and gets three."""
        values, count = self.model.training_values, 3 if isinstance(self.model, SliceModel) else 5
        return np.asarray(
            values[np.unique(np.linspace(0, len(values) - 1, count).round().astype(int))]
        )

    def measure(
        self, modes: Sequence[Mode], values: Array, gradients: Matrix
    ) -> tuple[Array, Matrix]:
        """Take the model's own values."""
        error = (
            max(Z_THRESHOLD * self.resolution, SYSTEMATIC_ERROR / 4)
            * (np.ptp(values) or abs(values[0]))
            + 1e-12
        )
        return values, error**2 * np.eye(len(values))

    def correct_margins(self, margins: Indicator, nearest: Mode) -> Indicator:
        """Subtract the growth that the model misses at zero amplitude, as it does at a corner."""
        if nearest.period > 1 or abs(nearest.eigenvalue) >= 1 or isinstance(self.model, SliceModel):
            return margins
        # The model has smoothed part of the corner away, so the cubic finds two thirds of it.
        missed, variance = _extrapolate_missed_growth(self.model, nearest)
        covariance = margins.covariance + variance + missed**2
        return replace(margins, values=margins.values - 1.5 * missed, covariance=covariance)

    def compute_critical_error(self, mode: Mode) -> float:
        """Return the resolution in units of ε."""
        return float(Z_THRESHOLD / Z_90 * self.resolution * np.ptp(self.model.training_values))

    def compute_covariance(self, point: BranchPoint) -> Matrix:
        """Take each tolerance as two standard errors."""
        imperfection = get_imperfection_tolerance(max(self.resolution, 1e-10))
        # The branches miss each other by about this much in ε, so nothing finer can be resolved.
        gap = abs(point.imperfection) ** 0.5 * abs(point.parameter - point.start.parameter)
        return np.diag([(gap / 4) ** 2, (imperfection / 2) ** 2])


def _extrapolate_missed_growth(model: Model, mode: Mode) -> tuple[float, float]:
    """Return the growth per step that a regression misses at its fixed point, with its variance.

    Small amplitudes count for little in the fit, and yet they decide stability. The one-step errors
    along the mode, at up to 100 samples within one standard deviation of the fixed point, are
    regressed on a cubic in the amplitude.
    """
    learned, (state, parameter) = model.map, (mode.point.state, mode.parameter)
    runs = [run for run in model.get_recordings_at(parameter) if run.ramp is None]
    washout = max(model.settings.washout, model.memory_steps or 0)
    rows = np.array([
        (index, row)
        for index, run in enumerate(runs[:50])
        for row in range(min(washout, len(run) // 4) + 1, min(len(run), 2000))
    ]).reshape(-1, 2)  # fmt: skip
    samples = np.array([runs[index].values[row] for index, row in rows]).reshape(
        -1, len(model.channel_scales)
    )
    distances = np.linalg.norm((samples - learned.observe(state)) / model.channel_scales, axis=1)
    near = np.flatnonzero((distances > 0.02) & (distances < 1))
    if len(chosen := near[:: 1 + len(near) // 100]) < 20:
        return 0, 0
    parameters = np.full(len(chosen), parameter)
    before = model.compute_states_after(
        [runs[i].values[:row] for i, row in rows[chosen]], parameters.tolist()
    )
    expected = learned.run(before, parameters, 1)[1]
    left = mode.eigenvectors[0]
    deviations = left @ (expected - state[:, None])
    misses = left @ (learned.step_open_loop(before, samples[chosen], parameters) - expected)
    amplitudes = np.abs(deviations)
    design = np.vander(amplitudes / amplitudes.max(), 4) * amplitudes[:, None]
    targets, inverse = (misses * deviations.conj()).real / amplitudes, np.linalg.pinv(design)
    residuals = targets - design @ inverse @ targets
    return float(inverse[-1] @ targets), float(np.square(inverse[-1] * residuals).sum())


def create_error_model(model: Model, validation: ModelValidation) -> ErrorModel:
    """Return the source of errors that suits the kind of `model`."""
    if model.map.posterior:
        bias = float(np.hypot(SYSTEMATIC_ERROR, 2 * validation.resolution))
        return PosteriorErrors(model.map.posterior, bias)
    return RegressionErrors(model, validation.resolution)
