"""The settings of an echo-state network. Everything that shows or checks one reads it from here."""
# MERGED DOCSTRING: The reservoir's update rule, on many states at once.
# MERGED DOCSTRING: An echo-state network before training: it can listen to data but not yet predict.
# MERGED DOCSTRING: The trained reservoir as a map, r ↦ f(r, ε).
# MERGED DOCSTRING: Settings that are worth trying when a forecast tunes an echo-state network.

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy import sparse
lazy from scipy.sparse.linalg import LinearOperator

from parc_dash.arrays import Array, Complex, Matrix, Sparse, State, States, Tangents
from parc_dash.config import BaseConfig, define_field
from parc_dash.dynamics.linear_algebra import MIN_MATRIX_FREE_SIZE, Vector
from parc_dash.dynamics.maps import BatchRunner, LinearMap, Operator
from parc_dash.exceptions import check_finite, check_shape
from parc_dash.models import training
from parc_dash.models.base import DataSummary, ModelConfig, ModelKind
from parc_dash.models.echo_state.adjacency import RecurrentMatrix, draw_graph
from parc_dash.models.recurrent import (
    RecurrentMap,
    RecurrentReservoir,
    draw_input_weights,
    list_ensemble_changes,
    restrict_input_weights,
)
from parc_dash.models.scaling import Scaling
from parc_dash.models.training import RidgeMixin
from parc_dash.recording import Recording

WeightDistribution = Literal["uniform", "gaussian", "positive"]


class Hyperparameters(BaseConfig, RidgeMixin, frozen=True):
    """Settings of r ← (1 − α)r + α·tanh(Ar + W_in u + k_b W_b (ε − ε_b) + c).

    With the defaults, no result depends on the unit or the origin of a variable or of ε. The
    settings of Sisodia and Jalan, which do, are those of `preset("paper-cycle")`.

    Examples
    --------
    >>> Hyperparameters(size=100).replace(seed=3).size
    100
    """

    kind: ClassVar[ModelKind] = ModelKind(
        "echo-state",
        "Echo-state network",
        "neurons",
        "Try a larger m, a smaller ρ, or another β or parameter gain.",
    )

    size: int = define_field(
        300, "m", "m", "Reservoir size", "How many neurons the reservoir has.",
        limits=(2, 4000), slider=(10, 1000, 10),
    )  # fmt: skip
    spectral_radius: float = define_field(
        0.18, "rho", "ρ", "Spectral radius", "How strongly neurons feed back on each other.",
        limits=(0, 1000), slider=(0, 3, 0.01), tuned=(1e-4, 1.5),
    )  # fmt: skip
    density: float = define_field(
        0.03, "sigma", "σ", "Link density", "The chance that one neuron feeds another.",
        limits=(0, 1), slider=(0, 1, 0.005),
    )  # fmt: skip
    leak_rate: float = define_field(
        1.0, "alpha", "α", "Leak rate", "The share of its state a neuron renews per step.",
        limits=(1e-6, 1), slider=(0.01, 1, 0.01),
    )  # fmt: skip
    parameter_gain: float = training.define_parameter_gain(0.2)
    input_scale: float = training.define_input_scale(0.2)
    parameter_offset: float | None = define_field(
        None, "epsb", "ε_b", "Parameter offset",
        "Subtracted from ε. With auto, ε is measured in training ranges from their middle.",
        limits=(-1e15, 1e15),
    )  # fmt: skip
    ridge: float = training.define_ridge(1e-8)
    bias_scale: float = training.define_bias_scale(1.0)
    noise: float = training.define_noise(3e-4)
    weights: WeightDistribution = define_field(
        "uniform",
        "weights",
        "",
        "Link weights",
        "Uniform about 0, Gaussian, or uniform and positive.",
    )
    standardise: bool = define_field(
        True, "standardise", "", "Standardise", "Scale each variable to mean 0 and variance 1."
    )
    washout: int = training.define_washout(100)
    seed: int = training.define_seed(0)

    def build_reservoir(self, recordings: Sequence[Recording]) -> EchoStateReservoir:
        """Draw the network and its input weights."""
        return EchoStateReservoir.from_recordings(self, recordings)

    def estimate_matrix_order(self, variables: int) -> float:
        """Return the size, which bounds every matrix."""
        return self.size

    def generate_variants(self) -> Iterator[Self]:
        """Yield nearly the same settings with other seeds."""
        changes = list_ensemble_changes(self.seed, self.parameter_gain, self.ridge)
        return (self.replace(**each) for each in changes)

    def restore_reservoir(
        self, scaling: Scaling, arrays: Mapping[str, Array]
    ) -> EchoStateReservoir:
        """Return the network with stored weights."""
        return EchoStateReservoir.from_arrays(self, scaling, arrays)


_EXPONENTIALS = {np.dtype(float): (np.exp2, -2 / np.log(2)), np.dtype(np.float32): (np.exp, -2.0)}
"""The quickest exponential in each precision, and the factor of x that makes it e⁻²ˣ."""


class LeakyTanhNeurons:
    """Applies r ← (1 − α)r + α·tanh(Ar + Wz), where z = (u, ε − ε_b, 1) is a column per state.

    tanh x is evaluated as 2/(1 + e⁻²ˣ) − 1. That is over twice as fast as `np.tanh` without
    AVX-512 and agrees with it to 3e-16. The weights hold the factor in the exponent. An overflow
    of the exponential gives the right limit, so loops run under `np.errstate(over="ignore")`.
    """

    def __init__(
        self, adjacency: Sparse, input_weights: Matrix, leak_rate: float, dtype: DTypeLike = float
    ) -> None:
        self.size = adjacency.shape[0]
        self._exponential, factor = _EXPONENTIALS[np.dtype(dtype)]
        self._recurrent = RecurrentMatrix(factor * adjacency, dtype)
        self._input_weights = np.asfortranarray(factor * input_weights, dtype)
        # A ufunc takes an array faster than a Python float.
        self._one, self._leak, self._twice_leak, kept = (
            np.array(each, dtype) for each in (1, leak_rate, 2 * leak_rate, 1 - leak_rate)
        )
        self._retention = kept if leak_rate < 1 else None

    def advance(self, states: States, inputs: Matrix) -> States:
        """Return the next states. `states` must be C-contiguous and is left unchanged."""
        new: States = self._input_weights.dot(inputs)
        self._recurrent.add_product(states, new)
        self._exponential(new, new)
        np.add(new, self._one, new)
        np.divide(self._twice_leak, new, new)
        np.subtract(new, self._leak, new)
        if self._retention is not None:
            new += self._retention * states
        return new


@dataclass(frozen=True, eq=False)
class EchoStateReservoir(RecurrentReservoir):
    """The fixed weights of Eq. 3, and the scaling that turns data into the input u."""

    settings: Hyperparameters
    scaling: Scaling
    adjacency: Sparse
    """A."""
    input_weights: Matrix
    """The columns W_in, k_b·W_b and c, which multiply (u, ε − ε_b, 1)."""
    neurons: LeakyTanhNeurons

    @classmethod
    def from_recordings(cls, settings: Hyperparameters, recordings: Sequence[Recording]) -> Self:
        """Draw the reservoir that `settings` describes, to fit the variables of `recordings`."""
        scaling = Scaling.from_recordings(
            recordings, settings.standardise, settings.parameter_offset
        )
        network = draw_graph(settings)
        adjacency = network.scale_to_radius(settings.spectral_radius)
        weights = draw_input_weights(
            settings.seed, settings.size, scaling,
            scale=settings.input_scale, gain=settings.parameter_gain, bias=settings.bias_scale,
        )  # fmt: skip
        weights = np.asfortranarray(weights[network.permutation])
        neurons = LeakyTanhNeurons(adjacency, weights, settings.leak_rate)
        return cls(settings, scaling, adjacency, weights, neurons)

    @classmethod
    def from_arrays(
        cls, settings: Hyperparameters, scaling: Scaling, arrays: Mapping[str, Array]
    ) -> Self:
        """Check every stored array, since compiled code will index with them."""
        size, values = settings.size, check_finite(arrays["link_weights"], "link_weights")
        stored = (values, np.asarray(arrays["link_columns"]), np.asarray(arrays["link_row_starts"]))
        links = sparse.csr_array(stored, shape=(size, size), dtype=np.float64, copy=True)
        links.check_format(full_check=True)
        weights = check_shape(arrays["input_weights"], size, scaling.input_count)
        return cls(
            settings, scaling, links, weights, LeakyTanhNeurons(links, weights, settings.leak_rate)
        )

    def restrict_to_line(self, scaling: Scaling, mixing: Matrix) -> EchoStateReservoir:
        """Return the network on a line through its two parameters."""
        weights = restrict_input_weights(self.input_weights, mixing)
        neurons = LeakyTanhNeurons(self.adjacency, weights, self.settings.leak_rate)
        return EchoStateReservoir(self.settings, scaling, self.adjacency, weights, neurons)

    def with_readout(self, readout: Matrix) -> EchoStateMap:
        """Close the loop."""
        return EchoStateMap(self, readout)

    def export_arrays(self) -> dict[str, Array]:
        """Return the weights themselves, so that a file does not depend on how they are drawn."""
        return {
            "link_weights": self.adjacency.data,
            "link_columns": np.asarray(self.adjacency.indices),
            "link_row_starts": np.asarray(self.adjacency.indptr),
            "input_weights": self.input_weights,
        }


@dataclass(frozen=True, eq=False)
class EchoStateMap(RecurrentMap):
    """Eq. 5: r ↦ (1 − α)r + α·tanh(Λr + Ω), with Λ = A + W_in W_out, Ω = k_b W_b (ε − ε_b) + c."""

    reservoir: EchoStateReservoir
    readout: Matrix
    """W_out: (variables, size)."""

    def restrict_to_line(self, scaling: Scaling, mixing: Matrix) -> EchoStateMap:
        """Return the map on a line through its two parameters."""
        return EchoStateMap(self.reservoir.restrict_to_line(scaling, mixing), self.readout)

    @cached_property
    def float32_runner(self) -> BatchRunner:
        """The same map in single precision, which runs a large batch over twice as fast."""
        own = self.reservoir
        neurons = LeakyTanhNeurons(
            own.adjacency, own.input_weights, own.settings.leak_rate, np.float32
        )
        return EchoStateMap(replace(own, neurons=neurons), self.readout.astype(np.float32))

    def compute_jacobian(self, state: State, parameter: float) -> Matrix:
        """Linearise the closed loop at `state`: J = (1 − α)I + α·diag(1 − tanh²(Λr + Ω))·Λ."""
        feedback = (
            self._dense_feedback
            if len(state) < MIN_MATRIX_FREE_SIZE
            else self._compute_dense_feedback()
        )
        matrix = (
            feedback * self._compute_slopes(self._compute_activation(state, parameter))[:, None]
        )
        matrix.flat[:: len(matrix) + 1] += 1 - self.reservoir.settings.leak_rate
        return matrix

    def build_jacobian_operator(self, state: State, parameter: float) -> Operator:
        """Return the Jacobian as products with a sparse and a low-rank matrix."""
        slopes = self._compute_slopes(self._compute_activation(state, parameter))
        kept = 1 - self.reservoir.settings.leak_rate

        def forward(vector: Vector) -> Vector:
            if np.iscomplexobj(vector):
                return np.asarray(forward(vector.real) + 1j * forward(vector.imag))
            return self._apply_jacobian(slopes, vector.ravel())

        def backward(vector: Vector) -> Vector:
            scaled = slopes * vector
            through_links = scaled @ self.reservoir.adjacency
            result: Vector = scaled @ self._input_weights @ self.readout + through_links
            return np.asarray(result + kept * vector)

        together = partial(self._apply_jacobian, slopes[:, None])
        return LinearOperator((len(state),) * 2, forward, backward, together, dtype=float)

    def apply_derivative(self, state: State, parameter: float, *directions: Complex) -> Complex:
        """Return the second or third derivative at `state`, applied to two or three directions."""
        tanh = self._compute_activation(state, parameter)
        factor = -2 * tanh if len(directions) == 2 else 6 * tanh**2 - 2
        result: Vector = self._compute_slopes(tanh) * factor
        for each in directions:
            result = result * (
                self._apply_feedback(each.real) + 1j * self._apply_feedback(each.imag)
            )
        return result

    def propagate_tangents(
        self, states: States, tangents: Tangents, parameters: Array | float
    ) -> tuple[States, Tangents]:
        """Step a batch of states and apply each one's Jacobian to its tangent vectors."""
        new, tanh = self._advance(states, parameters)
        return new, self._apply_jacobian(self._compute_slopes(tanh)[:, None], tangents)

    def linearise(self, states: Array, parameter: float) -> list[LinearMap]:
        """Return, for each row of `states`, a function that multiplies a matrix by its Jacobian."""
        slopes = self._compute_slopes(self._advance(states.T, parameter)[1])
        return [partial(self._apply_jacobian, each[:, None]) for each in slopes.T]

    def _compute_dense_feedback(self) -> Matrix:
        """Return Λ as a matrix."""
        return np.asarray(self._input_weights @ self.readout + self.reservoir.adjacency.toarray())

    _dense_feedback = cached_property(_compute_dense_feedback)

    @cached_property
    def _recurrent(self) -> RecurrentMatrix:
        return RecurrentMatrix(self.reservoir.adjacency)

    @property
    def _input_weights(self) -> Matrix:
        return self.reservoir.input_weights[:, :-2]

    def _compute_slopes(self, tanh: Array) -> Array:
        return self.reservoir.settings.leak_rate * (1 - tanh * tanh)

    def _apply_jacobian(self, slopes: Array, vectors: Array) -> Array:
        result = self._apply_feedback(vectors)
        result *= slopes
        if (kept := 1 - self.reservoir.settings.leak_rate) > 0:
            result += kept * vectors
        return result

    def _apply_feedback(self, vectors: Array) -> Array:
        """Multiply by Λ without forming it: sparse plus low rank."""
        flat = np.ascontiguousarray(vectors).reshape(len(vectors), -1)
        result: Array = self._input_weights.dot(self.readout.dot(flat))
        self._recurrent.add_product(flat, result)
        return result.reshape(vectors.shape)

    def _compute_activation(self, state: State, parameter: float) -> State:
        return self._advance(state[:, None], parameter)[1][:, 0]

    @np.errstate(over="ignore")
    def _advance(self, states: States, parameters: Array | float) -> tuple[States, States]:
        """Return the next states and tanh(Λr + Ω)."""
        states = np.ascontiguousarray(states, float)
        new = self.reservoir.neurons.advance(
            states, self.compute_feedback_inputs(states, parameters)
        )
        leak = self.reservoir.settings.leak_rate
        return new, new if leak == 1 else states + (new - states) / leak


def propose_hyperparameters(
    data: DataSummary, random: np.random.Generator, near: ModelConfig | None
) -> Hyperparameters:
    """Draw settings from the ranges that suit standardised data, or close to those of `near`."""
    parent = near if isinstance(near, Hyperparameters) else None
    span, variables = data.parameter_span, data.variable_count

    def draw(current: float | None, low: float, high: float) -> float:
        if current is None:
            return float(np.exp(random.uniform(np.log(low), np.log(high))))
        return float(np.clip(current * np.exp(random.normal(0, 0.5)), low / 2, 1.5 * high))

    scale = (
        draw(parent.input_scale * variables**0.5 if parent else None, 0.05, 1.5) / variables**0.5
    )
    # What matters is how far ε moves a neuron across the recorded range.
    push = draw(parent.parameter_gain * parent.input_scale * span if parent else None, 0.003, 0.3)
    if parent is None:
        radius = float(random.choice([0.003, 0.03, 0.2, 0.5, 0.7, 0.9]))
    else:
        radius = min(
            0.95,
            parent.spectral_radius
            * float(np.exp(random.normal(0, 0.8 / (1 + 6 * parent.spectral_radius)))),
        )
    size = int(random.choice([80, 140])) + 4 * variables if parent else 80 + 4 * variables
    memory = 14 / -np.log(min(0.9, 0.8 * radius))
    return Hyperparameters(
        size=size,
        density=6 / size,
        spectral_radius=float(f"{radius:.2g}"),
        input_scale=float(f"{scale:.2g}"),
        parameter_gain=float(f"{push / (scale * span):.2g}"),
        parameter_offset=data.parameter_centre,
        bias_scale=float(f"{draw(parent.bias_scale if parent else None, 0.4, 1.5):.2g}"),
        # Settled orbits say nothing about the way back to them, so jitter has to teach it.
        noise=float(f"{draw(parent.noise if parent else None, 4e-4, 4e-3):.1g}")
        if data.is_steady
        else 0,
        washout=int(min(memory, data.typical_length / 4)) + 1,
        standardise=True,
        seed=int(random.integers(2**31)),
    )
