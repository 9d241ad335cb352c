"""A reservoir of one nonlinear node and a delay line (Appeltant et al., Nat. Commun. 2, 468).

The node obeys ẋ = −x + tanh(κ·x(t − τ) + J(t)). Each sample is held for one delay τ, and a mask
gives it another weight for each of N virtual nodes, θ = τ/N apart. Over one of them,

    xᵢ ← e⁻ᶿ·xᵢ₋₁ + (1 − e⁻ᶿ)·tanh(κxᵢ + Jᵢ),

where xᵢ₋₁ is already new and the first node follows the last. So the node's inertia is all that
couples them. The paper's node is of the Mackey-Glass type; tanh is the echo-state network's, which
leaves the wiring as the only difference.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Matrix, State, States, Tangents
from parc_dash.config import BaseConfig, define_field
from parc_dash.dynamics.maps import LinearMap
from parc_dash.exceptions import check_shape
from parc_dash.models import training
from parc_dash.models.base import LearnedMap, ModelKind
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


class DelayLine(BaseConfig, RidgeMixin, frozen=True):
    """Settings of a single node with delayed feedback, a mask and virtual nodes.

    The variables are standardised, and ε is measured in training ranges from their middle.

    Examples
    --------
    >>> DelayLine(size=100).feedback
    0.1
    """

    kind: ClassVar[ModelKind] = ModelKind(
        "delay-line",
        "Delay line",
        "virtual nodes",
        "Try more nodes, less feedback, or another β or parameter gain.",
    )

    size: int = define_field(
        200, "m", "N", "Virtual nodes", "How many points along the delay line are read.",
        limits=(2, 2000), slider=(10, 600, 10),
    )  # fmt: skip
    feedback: float = define_field(
        0.1, "feedback", "κ", "Feedback", "How much of the delayed signal returns to the node.",
        limits=(0, 100), slider=(0, 2, 0.01), tuned=(1e-3, 1),
    )  # fmt: skip
    separation: float = define_field(
        0.2, "theta", "θ", "Node separation",
        "The time between virtual nodes, in response times. Less of it couples them more.",
        limits=(1e-3, 100), slider=(0.02, 3, 0.02),
    )  # fmt: skip
    parameter_gain: float = training.define_parameter_gain(0.2)
    input_scale: float = training.define_input_scale(0.15)
    bias_scale: float = training.define_bias_scale(1.0)
    ridge: float = training.define_ridge(1e-9)
    noise: float = training.define_noise(3e-4)
    washout: int = training.define_washout(20)
    seed: int = training.define_seed(0)

    def build_reservoir(self, recordings: Sequence[Recording]) -> DelayLineReservoir:
        """Draw the mask."""
        scaling = Scaling.from_recordings(recordings)
        mask = draw_input_weights(
            self.seed, self.size, scaling,
            scale=self.input_scale, gain=self.parameter_gain, bias=self.bias_scale,
        )  # fmt: skip
        return DelayLineReservoir(self, scaling, VirtualNodes(self, mask))

    def estimate_matrix_order(self, variables: int) -> float:
        """Return the size, which bounds every matrix."""
        return self.size

    def generate_variants(self) -> Iterator[Self]:
        """Yield nearly the same settings with other seeds."""
        changes = list_ensemble_changes(self.seed, self.parameter_gain, self.ridge)
        return (self.replace(**each) for each in changes)

    def restore_reservoir(
        self, scaling: Scaling, arrays: Mapping[str, Array]
    ) -> DelayLineReservoir:
        """Return the reservoir with a stored mask."""
        mask = check_shape(arrays["mask"], self.size, scaling.input_count)
        return DelayLineReservoir(self, scaling, VirtualNodes(self, mask))


@dataclass(frozen=True, eq=False)
class VirtualNodes:
    """The update of all virtual nodes over one delay."""

    settings: DelayLine
    mask: Matrix
    """Turns (u, p, 1) into J."""

    @property
    def size(self) -> int:
        """N."""
        return self.settings.size

    def advance(self, states: States, inputs: Matrix) -> States:
        """Return the next states."""
        return self.apply_low_pass(self.compute_activation(states, inputs), states)

    def compute_activation(self, states: States, inputs: Matrix) -> States:
        """Return tanh(κx + J), which the node relaxes towards."""
        return np.asarray(np.tanh(self.settings.feedback * states + self.mask.dot(inputs)))

    def apply_low_pass(self, targets: Array, before: Array) -> Array:
        """Apply the node's inertia along the first axis, going on from the end of `before`."""
        kept = float(np.exp(-self.settings.separation))
        start = kept * before[-1:]
        return np.asarray(scipy.signal.lfilter([1 - kept], [1, -kept], targets, 0, zi=start)[0])


@dataclass(frozen=True, eq=False)
class DelayLineReservoir(RecurrentReservoir):
    """The delay line before training."""

    settings: DelayLine
    scaling: Scaling
    neurons: VirtualNodes

    def with_readout(self, readout: Matrix) -> DelayLineMap:
        """Close the loop."""
        return DelayLineMap(self, readout)

    def export_arrays(self) -> dict[str, Array]:
        """Return the mask."""
        return {"mask": self.neurons.mask}


@dataclass(frozen=True, eq=False)
class DelayLineMap(RecurrentMap):
    """The trained delay line as a map from one delay to the next."""

    reservoir: DelayLineReservoir
    readout: Matrix

    def restrict_to_line(self, scaling: Scaling, mixing: Matrix) -> LearnedMap:
        """Return the map on a line through its two parameters."""
        settings, mask = (
            self.reservoir.settings,
            restrict_input_weights(self.reservoir.neurons.mask, mixing),
        )
        return DelayLineMap(
            DelayLineReservoir(settings, scaling, VirtualNodes(settings, mask)), self.readout
        )

    def compute_jacobian(self, state: State, parameter: float) -> Matrix:
        """Return ∂f/∂x: the inertia applied to diag(1 − tanh²)·(κI + M·W_out)."""
        return self.linearise(state[None], parameter)[0](np.eye(len(state)))

    def propagate_tangents(
        self, states: States, tangents: Tangents, parameters: Array | float
    ) -> tuple[States, Tangents]:
        """Step a batch of states and apply each one's Jacobian to its tangent vectors."""
        node = self.reservoir.neurons
        tanh = node.compute_activation(states, self.compute_feedback_inputs(states, parameters))
        return node.apply_low_pass(tanh, states), self._apply_jacobian(
            (1 - tanh**2)[:, None], tangents
        )

    def linearise(self, states: Array, parameter: float) -> list[LinearMap]:
        """Return, for each row of `states`, a function that multiplies a matrix by its Jacobian."""
        tanh = self.reservoir.neurons.compute_activation(
            states.T, self.compute_feedback_inputs(states.T, parameter)
        )
        return [partial(self._apply_jacobian, each[:, None]) for each in (1 - tanh**2).T]

    def _apply_jacobian(self, slopes: Array, vectors: Array) -> Array:
        node = self.reservoir.neurons
        fed = node.mask[:, :-2] @ (self.readout @ vectors.reshape(len(vectors), -1))
        changes = node.settings.feedback * vectors + fed.reshape(vectors.shape)
        return node.apply_low_pass(slopes * changes, vectors)
