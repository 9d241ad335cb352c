"""What the analyses ask of a map."""
# MERGED DOCSTRING: Runs in which ε changes at every step.

from collections.abc import Callable
from itertools import product
from typing import Any, Protocol

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator

from parc_dash.arrays import Array, Complex, Matrix, Series, State, States, Tangents

LinearMap = Callable[[Matrix], Matrix]
type Operator = Matrix | LinearOperator[Any]


class Map(Protocol):
    """A map x ↦ f(x, ε).

    A subclass needs only `step` and `jacobian`. It overrides the rest where it knows a faster or
    a more exact way.
    """

    def step(self, state: State, parameter: float) -> State:
        """Return f(x, ε)."""

    def compute_jacobian(self, state: State, parameter: float) -> Matrix:
        """Return ∂f/∂x."""

    def build_jacobian_operator(self, state: State, parameter: float) -> Operator:
        """Return ∂f/∂x in a form that need only multiply."""
        return self.compute_jacobian(state, parameter)

    def propagate_tangents(
        self, states: States, tangents: Tangents, parameters: Array | float
    ) -> tuple[States, Tangents]:
        """Step a batch of states and apply each one's Jacobian to its tangent vectors."""
        pairs = list(zip(states.T, np.broadcast_to(parameters, states.shape[1]), strict=True))
        jacobians = np.array([self.compute_jacobian(*pair) for pair in pairs])
        stepped = np.array([self.step(*pair) for pair in pairs]).T
        return stepped, np.einsum("bij,jkb->ikb", jacobians, tangents)

    def linearise(self, states: Array, parameter: float) -> list[LinearMap]:
        """Return, for each row of `states`, a function that multiplies a matrix by its Jacobian."""
        identity = np.eye(states.shape[1])[:, :, None].repeat(len(states), axis=2)
        jacobians = self.propagate_tangents(states.T, identity, parameter)[1]
        return [each.dot for each in jacobians.transpose(2, 0, 1)]

    def compute_orbit(self, state: State, parameter: float, steps: int) -> Array:
        """Return `state` and its next `steps` images: (steps + 1, dimension)."""
        states = [state]
        for _ in range(steps):
            states.append(self.step(states[-1], parameter))
        return np.array(states)

    def apply_derivative(self, state: State, parameter: float, *directions: Complex) -> Complex:
        """Apply the second or third derivative to as many directions, by differencing ∂f/∂x."""
        nudge = 1e-4 * max(1, compute_rms(state))

        def differenced(at: Array, vectors: tuple[Complex, ...]) -> Complex:
            first, *rest = vectors
            if not rest:
                return np.asarray(self.compute_jacobian(at, parameter) @ first)
            total = np.zeros(len(at), complex)
            for (unit, part), sign in product([(1, first.real), (1j, first.imag)], [1, -1]):
                if length := float(np.linalg.norm(part)):
                    value = differenced(at + sign * nudge * part / length, tuple(rest))
                    total += unit * sign * length / (2 * nudge) * value
            return total

        return differenced(state, directions)


class BatchRunner(Protocol):
    """A map that can run many states at once."""

    def run(self, states: States, parameters: Array, steps: int) -> tuple[Array, States]:
        """Return the outputs from `states` on, (batch, steps, variables), and the next states."""


class ObservedMap(Map, BatchRunner, Protocol):
    """A map whose states are seen through outputs."""

    @property
    def float32_runner(self) -> BatchRunner:
        """The same map in single precision, if that is quicker."""
        return self

    def observe(self, states: Array) -> Array:
        """Return the outputs, an affine function of states of shape (..., dimension)."""

    def step_perturbed(self, states: States, changes: Series, parameters: Array) -> States:
        """Step after noise has changed the outputs. This holds where they are the state."""
        return self.run(states + changes.T, parameters, 1)[1]


def compute_parameter_derivative(
    system: Map, state: State, parameter: float, scale: float
) -> State:
    """Return ∂f/∂ε by a central difference, for a parameter that varies on the given scale."""
    nudge = 1e-5 * scale
    change = system.step(state, parameter + nudge) - system.step(state, parameter - nudge)
    return change / (2 * nudge)


def compute_rms(vector: Array) -> float:
    """Return the root mean square, a norm that does not grow with the dimension."""
    return float(np.sqrt(vector @ vector / len(vector)))


@np.errstate(all="ignore")
def run_ramp(system: ObservedMap, states: States, parameters: Array, kicks: Array) -> Array:
    """Take a step at each ε, after `kicks` of shape (steps, batch, variables).

    Return the outputs from `states` on: (batch, steps + 1, variables).
    """
    outputs = np.empty((len(parameters) + 1, *kicks.shape[1:]))
    outputs[0], values = system.observe(states.T), parameters[:, None].repeat(states.shape[1], 1)
    for output, changes, each in zip(outputs[1:], kicks, values, strict=True):
        states = system.step_perturbed(states, changes, each)
        output[:] = system.observe(states.T)
    return outputs.swapaxes(0, 1)
