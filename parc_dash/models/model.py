"""A trained reservoir, together with the recordings that it learned from."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Array, Complex, Series, State, States
from parc_dash.config import format_value
from parc_dash.display import Plottable, render_html
from parc_dash.dynamics.continuation import (
    NoFixedPointError,
    continue_fixed_point,
    find_fixed_point,
    find_slow_points,
)
from parc_dash.dynamics.envelope import Envelope
from parc_dash.dynamics.linear_algebra import compute_eigenvalues
from parc_dash.dynamics.maps import compute_rms, run_ramp
from parc_dash.exceptions import ParcError, check_finite, check_integer, check_memory
from parc_dash.models.base import LearnedMap, ModelConfig, Posterior
from parc_dash.provenance import build_provenance, hash_recordings
from parc_dash.recording import Labels, Recording, select_nearest
from parc_dash.threads import limit_blas_threads

MAX_PREDICTED_VALUES = 200_000_000
PARAMETER_TOLERANCE = 1e-3
"""Values that differ by this share of the recorded range count as one."""
_PEAK_COPY_COUNT = 4
"""How often a run's outputs and states are in memory at once, with what is made on the way."""


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Plottable):
    """What a model has, whether it has one parameter or two."""

    map: LearnedMap
    recordings: tuple[Recording, ...]
    memory_steps: int | None
    """Steps after which the driven reservoir has forgotten its start; None if it does not."""
    stored_provenance: Mapping[str, Any] | None = None
    """The `provenance` of a model that was not trained here and now on its `recordings`."""

    @property
    def provenance(self) -> dict[str, Any]:
        """The version, the seed, the settings and a hash of the input."""
        own = self.settings
        return dict(
            self.stored_provenance
            or build_provenance(own.seed, own, hash_recordings(self.recordings))
        )

    @property
    def settings(self) -> ModelConfig:
        """The settings that it was trained with."""
        return self.map.reservoir.settings

    @property
    def posterior(self) -> Posterior | None:
        """How well the recordings fix its weights, if its kind can tell."""
        return self.map.posterior

    @property
    def size(self) -> int:
        """How many neurons, virtual nodes or features the readout weighs."""
        return self.map.reservoir.size

    @property
    def dt(self) -> float:
        """The time that one step of the map stands for."""
        return self.recordings[0].dt

    @property
    def labels(self) -> Labels:
        """The names and units of the recordings."""
        return self.recordings[0].labels


@dataclass(frozen=True, eq=False, repr=False)
class Model(TrainedModel):
    """A trained parameter-aware reservoir. Make one with `train`."""

    def __repr__(self) -> str:
        return f"Model({self.settings!r}, training_values={self.training_values.tolist()})"

    def _repr_html_(self) -> str:
        kind, values = self.settings.kind, self.training_values
        trained = self.labels.format_range(values[0], values[-1])
        rows = [
            ["Setting", "Value"],
            *([name, format_value(value)] for name, value in self.settings),
        ]
        return render_html(
            f"{kind.title} with {self.size} {kind.size_unit}, trained at {trained}.", rows
        )

    @cached_property
    def training_values(self) -> Array:
        """The distinct values of ε among the recordings, in rising order."""
        return np.unique([each.parameter for each in self.recordings])

    def predict(
        self, parameter: ArrayLike, steps: int = 1000, history: Recording | None = None
    ) -> Array:
        """Run the closed loop freely at one or many values of ε.

        Parameters
        ----------
        parameter
            One value of ε, or a list of values for as many separate runs. For a ramp, see `follow`.
        steps
            How many samples to predict.
        history
            The samples to carry on from. By default, the training recording nearest in ε.

        Returns
        -------
        Shape (steps, variables) for one value, or (values, steps, variables) for a list.
        """
        values = check_finite(parameter, "parameter")
        if values.ndim > 1 or values.size == 0:
            raise ParcError("parameter must be one number or a flat list of numbers.")
        batch, variables = np.atleast_1d(values), len(self.channel_scales)
        steps = check_integer(steps, "steps", 1, MAX_PREDICTED_VALUES // (len(batch) * variables))
        held = _PEAK_COPY_COUNT * (
            steps * (variables + 1) + self.size + self._recording_ends[0].shape[0]
        )
        check_memory(len(batch) * held, "Predict fewer steps or fewer values at a time.")
        outputs = self.map.run(self._continue_history(history, batch), batch, steps)[0]
        return outputs if values.ndim else outputs[0]

    def follow(
        self, parameters: ArrayLike, history: Recording | None = None, *, noise: ArrayLike = 0,
        runs: int | None = None, seed: int = 0,
    ) -> Array:  # fmt: skip
        """Run the closed loop with ε changing at every step.

        Parameters
        ----------
        parameters
            The value of ε that leads to each sample.
        history
            As for `predict`.
        noise
            The standard deviation of a kick to the variables at each step: one, or one for each.
        runs, seed
            How many runs to make, each with its own kicks, and what chooses those.

        Returns
        -------
        Shape (steps, variables), or with `runs` (runs, steps, variables).
        """
        path, sizes = check_finite(parameters, "parameters"), check_finite(noise, "noise")
        if path.ndim != 1 or not path.size:
            raise ParcError("parameters must be a flat list, with one value for each step.")
        if sizes.shape not in ((), self.channel_scales.shape) or (sizes < 0).any():
            raise ParcError(
                f"noise must be one size, or one for each of {len(self.channel_scales)}."
            )
        most = MAX_PREDICTED_VALUES // (len(path) * len(self.channel_scales))
        count = check_integer(1 if runs is None else runs, "runs", 1, most)
        held = _PEAK_COPY_COUNT * (len(path) * len(self.channel_scales) + self.size)
        check_memory(count * held, "Follow fewer steps or make fewer runs at a time.")
        random = np.random.default_rng(check_integer(seed, "seed", 0, 2**63))
        kicks = sizes * random.standard_normal((len(path) - 1, count, len(self.channel_scales)))
        states = self._continue_history(history, np.full(count, path[0]))
        outputs = run_ramp(self.map, states, path[1:], kicks)
        return outputs[0] if runs is None else outputs

    def _continue_history(self, history: Recording | None, parameters: Array) -> States:
        if history is None:
            return self.initialise_states(parameters)
        if not isinstance(history, Recording) or history.values.shape[1] != len(
            self.channel_scales
        ):
            raise ParcError(f"history must be a Recording of {len(self.channel_scales)} variables.")
        before, last = self._run_to_last_sample([history.values], [history.parameters[-1]])
        count = len(parameters)
        return self.map.step_open_loop(before.repeat(count, 1), last.repeat(count, 0), parameters)

    def find_fixed_point(self, parameter: float) -> State:
        """Return the fixed point r* at ε, continued from the one amid the training data."""
        target = check_finite(parameter, "parameter")
        if target.ndim:
            raise ParcError("parameter must be one number.")
        return continue_fixed_point(self.map, *self.central_fixed_point, float(target))

    @limit_blas_threads()
    def eigenvalues(self, parameter: float) -> Complex:
        """Return all eigenvalues of the Jacobian at the fixed point, largest modulus first."""
        return compute_eigenvalues(
            self.map.compute_jacobian(self.find_fixed_point(parameter), parameter)
        )

    @cached_property
    def central_fixed_point(self) -> tuple[State, float]:
        """The fixed point nearest to the data's centre at the middle training value, with its ε.

        The map has spurious fixed points as well. Newton's method is therefore started from
        the state that a constant input at the centre of the data leaves.
        """
        parameter = float(self.training_values[len(self.training_values) // 2])
        centre = self.get_samples_at(parameter).mean(axis=0)

        def offset(state: State) -> float:
            return compute_rms((self.map.observe(state) - centre) / self.channel_scales)

        found = self.find_fixed_points_near(centre[None], parameter)
        if not found or offset(found[0]) > 1:
            found += self.find_fixed_points_near(
                find_slow_points(self.get_samples_at(parameter)), parameter
            )
        if not found:
            where = self.labels.format_parameter(parameter)
            raise NoFixedPointError(f"Newton's method found no fixed point at {where}.")
        return min(found, key=offset), parameter

    def find_fixed_points_near(self, outputs: Series, parameter: float) -> list[State]:
        """Return the fixed points that Newton's method reaches from each constant input."""
        constants = [np.tile(each, (self.memory_steps or 500, 1)) for each in outputs]
        found = []
        for guess in self.compute_states_after(constants, [parameter] * len(outputs)).T:
            with suppress(NoFixedPointError):
                found.append(find_fixed_point(self.map, guess, parameter))
        return found

    @cached_property
    def channel_scales(self) -> Array:
        """The standard deviation of each variable over all recordings; 1 for a constant one."""
        values = np.concatenate([each.values for each in self.recordings])
        return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)

    @cached_property
    def envelope(self) -> Envelope:
        """The region that all the recordings fill."""
        return Envelope.from_series(*(each.values for each in self.recordings))

    def compute_envelope(self, parameter: float) -> Envelope:
        """Return the region filled at the training value nearest to `parameter`."""
        return Envelope.from_series(self.get_samples_at(parameter))

    def get_samples_at(self, parameter: float) -> Series:
        """Return all samples at the training value nearest to `parameter`."""
        return np.concatenate([each.values for each in self.get_recordings_at(parameter)])

    def sample_states(self, parameter: float, count: int) -> States:
        """Return states spread over the later half of the recordings nearest to `parameter`."""
        recordings = self.get_recordings_at(parameter)
        cuts = zip(itertools.cycle(recordings), np.linspace(1, 0.5, count), strict=False)
        histories = [each.values[: int(share * len(each))] for each, share in cuts]
        return self.compute_states_after(histories, [recordings[0].parameter] * count)

    def is_training_value(self, parameter: float) -> bool:
        """Tell whether a value of ε is, all but exactly, one of the training values."""
        values = self.training_values
        return bool(np.abs(values - parameter).min() <= PARAMETER_TOLERANCE * np.ptp(values))

    def get_recordings_at(self, parameter: float) -> list[Recording]:
        """Return the recordings at the training value nearest to `parameter`."""
        return select_nearest(self.recordings, parameter)

    def initialise_states(self, parameters: Array) -> States:
        """Return, for each ε, the state that carries on from the nearest training recording."""
        nearest = np.abs(parameters[:, None] - self.training_values).argmin(axis=1)
        before, last = self._recording_ends
        return self.map.step_open_loop(before[:, nearest], last[nearest], parameters)

    def compute_states_after(self, histories: list[Series], parameters: list[float]) -> States:
        """Return the state that each history leaves."""
        return self.map.step_open_loop(
            *self._run_to_last_sample(histories, parameters), np.array(parameters)
        )

    def _run_to_last_sample(
        self, histories: list[Series], parameters: list[float]
    ) -> tuple[States, Series]:
        """Return the state before each history's last sample, and that sample.

        ε governs the step that follows a sample, so a new one can take over there. What would be
        forgotten anyway is skipped.
        """
        recent = slice(None if self.memory_steps is None else -2 * self.memory_steps - 1, -1)
        states = self.map.reservoir.run_open_loop([each[recent] for each in histories], parameters)
        return states, np.array([each[-1] for each in histories])

    @cached_property
    def _recording_ends(self) -> tuple[States, Series]:
        values = self.training_values.tolist()
        return self._run_to_last_sample(
            [self.get_recordings_at(each)[0].values for each in values], values
        )
