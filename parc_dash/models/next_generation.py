"""The next-generation reservoir (Gauthier, Bollt, Griffith and Barbosa, Nat. Commun. 12, 5564).

It has no network. The readout weighs polynomial features of the last few samples and of ε, and
gives the change to the next sample: u(t + 1) = u(t) + W_out·φ(u(t), u(t − s), …, ε).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from parc_dash.arrays import Array, Indices, Matrix, Series, State, States, Tangents
from parc_dash.config import BaseConfig, define_field
from parc_dash.dynamics.periodic_orbits import MIN_FLOW_PERIOD
from parc_dash.dynamics.spectra import estimate_period
from parc_dash.exceptions import ParcError, check_integer
from parc_dash.models import training
from parc_dash.models.base import LearnedMap, ModelKind, Moments, Reservoir
from parc_dash.models.monomials import Monomials, count_monomials, get_monomials
from parc_dash.models.scaling import Scaling
from parc_dash.models.training import RidgeMixin, build_training_data, derive_seeds, get_washout
from parc_dash.recording import Recording

_MAX_FEATURES, _MAX_DELAYS = 2000, 50
_MAX_DEGREE, _MAX_PARAMETER_DEGREE = 12, 6
_BLOCK_ROWS = 256
_STATE_BOUND = np.array(1e3)
"""Standard deviations at which a run is held, since a polynomial that escapes would overflow."""


class NextGeneration(BaseConfig, RidgeMixin, frozen=True):
    """Settings of a readout on polynomial features of delayed inputs and ε.

    The variables are standardised, and ε is measured in training ranges from their middle.

    Examples
    --------
    >>> NextGeneration(degree=5).delays is None  # as many as the data need
    True
    """

    kind: ClassVar[ModelKind] = ModelKind(
        "next-generation",
        "Next generation",
        "features",
        "Try another degree, number of delays or β.",
        has_neurons=False,
    )

    degree: int = define_field(
        3, "degree", "p", "Degree", "The most factors in one feature.",
        limits=(1, _MAX_DEGREE), slider=(1, 9, 1), tuned=(2, 7),
    )  # fmt: skip
    delays: int | None = define_field(
        None, "delays", "k", "Delays",
        "How many samples are seen at once; auto is 1, or 3 for one smooth variable.",
        limits=(1, _MAX_DELAYS), slider=(1, 6, 1),
    )  # fmt: skip
    spacing: int = define_field(
        1, "spacing", "s", "Spacing", "Steps between the samples that are seen.",
        limits=(1, 100), slider=(1, 20, 1),
    )  # fmt: skip
    parameter_degree: int = define_field(
        2, "pdegree", "q", "Degree in ε", "The most factors ε in one feature.",
        limits=(0, _MAX_PARAMETER_DEGREE), slider=(0, 3, 1), tuned=(1, 2),
    )  # fmt: skip
    ridge: float = training.define_ridge(1e-8)
    noise: float = training.define_noise(3e-4)
    washout: int = training.define_washout(0)
    seed: int = training.define_seed(0)

    def build_reservoir(self, recordings: Sequence[Recording]) -> DelayFeatures:
        """Return the features. Nothing about them is random."""
        values = recordings[0].values
        needs_memory = values.shape[1] == 1 and estimate_period(values) >= MIN_FLOW_PERIOD
        delays = self.delays or (3 if needs_memory else 1)
        return self.restore_reservoir(
            Scaling.from_recordings(recordings), {"delays": np.array(delays, float)}
        )

    def estimate_matrix_order(self, variables: int) -> float:
        """Return the number of features or of samples in a state, whichever is larger."""
        delays = self.delays or (3 if variables == 1 else 1)
        features = count_monomials(variables * delays, self.degree, self.parameter_degree)
        return max(features, variables * (self.spacing * (delays - 1) + 1))

    def generate_variants(self) -> Iterator[Self]:
        """Yield nearby degrees. With no random weights, the choice of features is the doubt."""
        steps = ((2, 0), (0, 1), (1, 0), (0, -1), (1, 1), (-1, 0), (0, 0), (-2, 0))
        seeds = derive_seeds(self.seed, len(steps))
        for (more, more_in_parameter), seed in zip(steps, seeds, strict=True):
            degree, in_parameter = self.degree + more, self.parameter_degree + more_in_parameter
            if 1 <= degree <= _MAX_DEGREE and 1 <= in_parameter <= _MAX_PARAMETER_DEGREE:
                yield self.replace(degree=degree, parameter_degree=in_parameter, seed=seed)

    def restore_reservoir(self, scaling: Scaling, arrays: Mapping[str, Array]) -> DelayFeatures:
        """Return the features of data with this scaling."""
        variables = len(scaling.centre)
        delays = check_integer(int(arrays["delays"]), "delays", 1, _MAX_DELAYS)
        shape = (variables * delays, self.degree, self.parameter_degree, scaling.parameter_count)
        if (count := count_monomials(*shape)) > _MAX_FEATURES:
            raise ParcError(
                f"These settings make {count:,} features of {variables} variables; the limit is "
                f"{_MAX_FEATURES:,}. Lower the degree or the number of delays."
            )
        return DelayFeatures(self, scaling, self.spacing * np.arange(delays), get_monomials(*shape))


@dataclass(frozen=True, eq=False)
class DelayFeatures(Reservoir):
    """The features, and the window of samples that they are made of.

    A state is that window, newest first. Its newest sample is the one that is expected next.
    """

    settings: NextGeneration
    scaling: Scaling
    lags: Indices
    monomials: Monomials

    @property
    def size(self) -> int:
        """How many features there are."""
        return len(self.monomials)

    @cached_property
    def window_length(self) -> int:
        """Samples in a state."""
        return int(self.lags[-1]) + 1

    def compute_moments(self, recordings: Sequence[Recording]) -> tuple[Moments, int | None]:
        """Return the sums that pair each window's features with the change that follows it."""
        inputs, targets = build_training_data(self, recordings)
        ends = np.cumsum([len(each) for each in recordings])
        skipped = [max(self.window_length - 1, get_washout(r, self.settings)) for r in recordings]
        starts = np.append(0, ends[:-1]) + skipped
        rows = np.concatenate([*map(np.arange, starts, ends - 1, strict=True)])
        if not len(rows):
            raise ParcError(
                f"The recordings are shorter than the {self.window_length} delayed samples."
            )
        variables = targets.shape[1]
        samples = [inputs[rows - lag, :variables] for lag in self.lags]
        seen = np.hstack([*samples, inputs[rows, variables:]]).T
        changes = targets[rows + 1] - samples[0]
        gram, cross = np.zeros((self.size, self.size)), np.zeros((self.size, changes.shape[1]))
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            features = self.monomials(np.ascontiguousarray(seen[:, block]))
            gram += features @ features.T
            cross += features @ changes[block]
        return Moments(gram, cross), self.window_length

    def run_open_loop(self, histories: Sequence[Series], parameters: Sequence[float]) -> States:
        """Return the last samples of each history, with room for the next one."""
        variables = len(self.scaling.centre)
        states = np.zeros((len(histories), self.window_length, variables))
        for state, history in zip(states, histories, strict=True):
            if len(history):  # one that is too short is taken to have rested before it began
                rows = np.maximum(len(history) - np.arange(1, self.window_length), 0)
                state[1:] = self.scaling.encode(history[rows], 0)[:, :-2]
        return states.reshape(len(histories), -1).T

    def with_readout(self, readout: Matrix) -> AutoregressiveMap:
        """Close the loop."""
        return AutoregressiveMap(self, readout)

    def export_arrays(self) -> dict[str, Array]:
        """Return the number of delays, which the settings may have left to the data."""
        return {"delays": np.array(len(self.lags), float)}


@dataclass(frozen=True, eq=False)
class AutoregressiveMap(LearnedMap):
    """The map that shifts the window on by the sample that it predicts."""

    reservoir: DelayFeatures
    readout: Matrix

    def restrict_to_line(self, scaling: Scaling, mixing: Matrix) -> AutoregressiveMap:
        """Return the map on a line through its two parameters."""
        products, readout = self.reservoir.monomials.restrict_to_line(self.readout, mixing)
        return AutoregressiveMap(
            replace(self.reservoir, scaling=scaling, monomials=products), readout
        )

    def observe(self, states: Array) -> Array:
        """Return the newest sample of states of shape (..., dimension), in the data's units."""
        return self.reservoir.scaling.decode(states[..., : len(self.readout)])

    def step(self, state: State, parameter: float) -> State:
        """Apply the map once."""
        return self._advance(state, self._compute_features(state, parameter))

    def step_open_loop(self, states: States, samples: Series, parameters: Array) -> States:
        """Put a real sample in the newest place of each state, and step."""
        newest = self.reservoir.scaling.encode(samples, 0)[:, :-2].T
        states = np.vstack([newest, states[len(newest) :]])
        return self._advance(states, self._compute_features(states, parameters))

    def compute_jacobian(self, state: State, parameter: float) -> Matrix:
        """Return ∂f/∂x: the polynomials' gradients in the first rows, and a shift below."""
        matrix, variables = np.eye(len(state), k=-len(self.readout)), len(self.readout)
        matrix[:variables, self._input_indices] = self._gradient @ self._compute_features(
            state, parameter
        )
        matrix[:variables, :variables] += np.eye(variables)
        return matrix

    def propagate_tangents(
        self, states: States, tangents: Tangents, parameters: Array | float
    ) -> tuple[States, Tangents]:
        """Step a batch of states and apply each one's Jacobian to its tangent vectors."""
        features, variables = self._compute_features(states, parameters), len(self.readout)
        changes = np.einsum(
            "ijb,jkb->ikb", self._gradient @ features, tangents[self._input_indices]
        )
        carried = np.concatenate([tangents[:variables] + changes, tangents[:-variables]])
        return self._advance(states, features), carried

    def run(self, states: States, parameters: Array, steps: int) -> tuple[Array, States]:
        """Run freely. Return the outputs, (batch, steps, variables), and the states after them."""
        variables, dimension = len(self.readout), len(states)
        products, readout, seen = self.reservoir.monomials, self.readout, self._input_indices
        # Samples are written from the end of a tape to its start, so that a state is a slice.
        tape = np.empty((steps * variables + dimension, len(parameters)))
        tape[-dimension:] = states
        inputs = self._build_inputs(states, parameters)
        delayed = inputs[:-2]
        for start in range(steps * variables, 0, -variables):
            tape[start:].take(seen, 0, delayed, "clip")
            new = tape[start - variables : start]
            readout.dot(products(inputs), new)
            new += delayed[:variables]
            np.minimum(new, _STATE_BOUND, out=new)
            np.maximum(new, -_STATE_BOUND, out=new)
        outputs = tape[variables : (steps + 1) * variables].reshape(steps, variables, -1)[::-1]
        return self.reservoir.scaling.decode(outputs.transpose(2, 0, 1)), tape[:dimension].copy()

    @cached_property
    def _input_indices(self) -> Indices:
        """The entries of a state that the features are made of."""
        variables = len(self.readout)
        return np.add.outer(variables * self.reservoir.lags, np.arange(variables)).ravel()

    @cached_property
    def _gradient(self) -> Array:
        return self.reservoir.monomials.differentiate(self.readout)

    def _build_inputs(self, states: Array, parameters: Array | float) -> Array:
        inputs = np.ones((len(self._input_indices) + 2, *states.shape[1:]))
        inputs[:-2], inputs[-2] = (
            states[self._input_indices],
            self.reservoir.scaling.scale_parameter(parameters),
        )
        return inputs

    def _compute_features(self, states: Array, parameters: Array | float) -> Array:
        return self.reservoir.monomials(self._build_inputs(states, parameters))

    def _advance(self, states: Array, features: Array) -> Array:
        variables = len(self.readout)
        new = np.clip(states[:variables] + self.readout @ features, -_STATE_BOUND, _STATE_BOUND)
        return np.concatenate([new, states[:-variables]])
