"""What reservoirs of neurons with fading memory share, whatever their connectivity.

To accumulate the moments, a long recording is split into overlapping chunks that run as one batch,
which is several times faster than a sequential run. That is valid only if each chunk, after its
overlap, reaches the final state of the previous chunk. This is checked at every boundary, and the
recordings are run unsplit if the check fails.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from parc_dash.arrays import Array, Indices, Matrix, Series, State, States
from parc_dash.config import define_field
from parc_dash.models.base import LearnedMap, Moments, Reservoir, RidgeConfig
from parc_dash.models.scaling import Scaling
from parc_dash.models.training import RandomStream, build_training_data, derive_seeds, get_washout
from parc_dash.recording import Recording
from parc_dash.threads import count_cores, map_in_threads

_TARGET_CHUNK_COUNT = 48
_BLOCK_ROWS = 2048
_STATE_TOLERANCE = 1e-13
"""Two states count as equal if their maximum absolute difference is below this."""
_MAX_MEMORY_STEPS = 1500
_THREADING_BYTES = 24_000
"""n threads pay off from n² times this many bytes of states: each holds the GIL for a fixed time
per step, while its fraction of the work shrinks."""

# The fields that scale the input weights. Each kind passes its own default.
define_parameter_gain: Callable[..., Any] = partial(
    define_field, key="kb", symbol="k_b", label="Parameter gain",
    meaning="How strongly ε drives the reservoir, relative to the variables.",
    limits=(0, 1e12), slider=(0, 3, 0.01), tuned=(0.005, 3),
)  # fmt: skip
define_input_scale: Callable[..., Any] = partial(
    define_field, key="b", symbol="b", label="Input scale",
    meaning="Input and parameter weights are uniform in ±b.", limits=(0, 1e12), tuned=(0.01, 3),
)  # fmt: skip
define_bias_scale: Callable[..., Any] = partial(
    define_field, key="bias", symbol="c", label="Bias scale",
    meaning="Biases are uniform in ±c. The paper has none.", limits=(0, 1000), tuned=(0.2, 3),
)  # fmt: skip


def draw_input_weights(
    seed: int, size: int, scaling: Scaling, *, scale: float, gain: float, bias: float
) -> Matrix:
    """Return the matrix that multiplies (u, p, 1): the columns W_in, k_b·W_b and c."""

    def draw_block(stream: RandomStream, column_count: int) -> Matrix:
        return stream.create_generator(seed).uniform(-1, 1, (size, column_count))

    w_in = scale * draw_block(RandomStream.INPUT, len(scaling.centre))
    w_b = scale * gain * draw_block(RandomStream.PARAMETER, scaling.parameter_count)
    return np.hstack([w_in, w_b, bias * draw_block(RandomStream.BIAS, 1)])


def restrict_input_weights(weights: Matrix, mixing: Matrix) -> Matrix:
    """Convert `weights` of (u, p, q, 1) to those of (u, p′, 1), for (p, q, 1) = mixing·(p′, 1)."""
    return np.hstack([weights[:, :-3], weights[:, -3:] @ mixing])


def generate_reseeded[Config: RidgeConfig](settings: Config, gain: float) -> Iterator[Config]:
    """Yield an ensemble of `settings` with 12 other seeds. `gain` is their `parameter_gain`.

    Two biases are common to all seeds: the neurons' curvature in ε, and the shrinkage by the
    penalty. So the first member has half the curvature, and the second a tenth of the penalty.
    The third has 100 times the penalty, in case a tenth is too small to train with.
    """
    changes: list[dict[str, float]] = [{"seed": seed} for seed in derive_seeds(settings.seed, 12)]
    changes[0]["parameter_gain"] = gain / 2**0.5
    changes[1]["ridge"], changes[2]["ridge"] = settings.ridge / 10, 100 * settings.ridge
    return (settings.replace(**change) for change in changes)


class NeuronLayer(Protocol):
    """A state update that is driven by inputs (u, p, 1)."""

    @property
    def size(self) -> int:
        """The dimension of the state."""

    def advance(self, states: States, inputs: Matrix) -> States:
        """Return the next states, for one column of `inputs` per state."""


class RecurrentReservoir(Reservoir, Protocol):
    """A reservoir whose readout is linear in the state."""

    if TYPE_CHECKING:

        @property
        def neurons(self) -> NeuronLayer:
            """The state update."""

    @property
    def size(self) -> int:
        """The number of neurons."""
        return self.neurons.size

    def compute_moments(self, recordings: Sequence[Recording]) -> tuple[Moments, int | None]:
        """Drive each recording from r = 0, and pair every state with the next sample."""
        inputs, targets = build_training_data(self, recordings)
        bounds = pairwise(np.cumsum([0, *map(len, recordings)]).tolist())
        unsplit = [
            _Chunk(start, start + get_washout(recording, self.settings), stop - 1, False)
            for recording, (start, stop) in zip(recordings, bounds, strict=True)
        ]
        longest = max(unsplit, key=lambda chunk: chunk.stop - chunk.start)
        probe = inputs[longest.start : longest.stop]
        memory_steps = _measure_memory(self.neurons, probe[: max(64, len(probe) // 6)])
        if memory_steps is not None:
            overlap = memory_steps + memory_steps // 3 + 2
            fitted_count = sum(chunk.stop - chunk.fit_start for chunk in unsplit)
            length = max(4 * overlap, math.ceil(fitted_count / _TARGET_CHUNK_COUNT))
            chunks = [part for chunk in unsplit for part in _split_chunk(chunk, length, overlap)]
            moments, mismatch = _run_chunks(self.neurons, inputs, targets, chunks)
            if mismatch < _STATE_TOLERANCE:
                return moments, overlap
        return _run_chunks(self.neurons, inputs, targets, unsplit)[0], None

    @np.errstate(over="ignore")
    def run_open_loop(self, histories: Sequence[Series], parameters: Sequence[float]) -> States:
        """Return the state after each history. Zero padding keeps the initial state r = 0."""
        states: States = np.zeros((self.size, len(histories)))
        for inputs in self.scaling.encode_histories(histories, parameters):
            states = self.neurons.advance(states, inputs)
        return states


class RecurrentMap(LearnedMap, Protocol):
    """A `RecurrentReservoir` in closed loop, with the input u = W_out r."""

    if TYPE_CHECKING:

        @property
        def reservoir(self) -> RecurrentReservoir:
            """The untrained part."""

    def observe(self, states: Array) -> Array:
        """Return the outputs of `states` of shape (..., size), in the units of the data."""
        return self.reservoir.scaling.decode(states @ self.readout.T)

    def compute_feedback_inputs(self, states: States, parameters: Array | float) -> Array:
        """Return the column (W_out r, p, 1) for each state."""
        inputs = np.ones((len(self.readout) + 2, states.shape[1]))
        inputs[:-2] = self.readout.dot(states)
        inputs[-2] = self.reservoir.scaling.scale_parameter(parameters)
        return inputs

    @np.errstate(over="ignore")
    def step(self, state: State, parameter: float) -> State:
        """Return f(r, ε)."""
        states = np.ascontiguousarray(state[:, None], float)
        inputs = self.compute_feedback_inputs(states, parameter)
        return self.reservoir.neurons.advance(states, inputs)[:, 0]

    @np.errstate(over="ignore")
    def step_open_loop(self, states: States, samples: Series, parameters: Array) -> States:
        """Step each state with its row of `samples` as the input."""
        inputs = self.reservoir.scaling.encode(samples, parameters).T
        return self.reservoir.neurons.advance(np.ascontiguousarray(states), inputs)

    @np.errstate(over="ignore")
    def compute_orbit(self, state: State, parameter: float, steps: int) -> Array:
        """Return `state` and its next `steps` images: (steps + 1, size)."""
        inputs = self.compute_feedback_inputs(state[:, None], parameter)[:, 0]
        states, output = [np.ascontiguousarray(state, float)], inputs[:-2]
        for _ in range(steps):
            self.readout.dot(states[-1], output)
            states.append(self.reservoir.neurons.advance(states[-1], inputs))
        return np.array(states)

    def run(self, states: States, parameters: Array, steps: int) -> tuple[Array, States]:
        """Return the closed-loop outputs, (batch, steps, variables), and the final states."""
        neurons, scaling, readout = self.reservoir.neurons, self.reservoir.scaling, self.readout
        outputs = np.empty((len(parameters), steps, len(readout)))

        @np.errstate(over="ignore")
        def run_columns(columns: Indices) -> States:
            current = np.ascontiguousarray(states[:, columns], readout.dtype)
            inputs = np.ones((steps, len(readout) + 2, len(columns)), readout.dtype)
            inputs[:, -2] = scaling.scale_parameter(parameters[columns])
            for step_inputs, output in zip(inputs, inputs[:, :-2], strict=True):
                readout.dot(current, output)
                current = neurons.advance(current, step_inputs)
            outputs[columns] = scaling.decode(inputs[:, :-2].transpose(2, 0, 1))
            return current

        max_threads = math.isqrt(states.size * readout.itemsize // _THREADING_BYTES)
        parts = np.array_split(np.arange(len(parameters)), max(1, min(count_cores(), max_threads)))
        return outputs, np.hstack(map_in_threads(run_columns, parts), dtype=float)


class _Chunk(NamedTuple):
    """Input rows `start` to `stop` drive the reservoir; states from `fit_start` on are fitted."""

    start: int
    fit_start: int
    stop: int
    is_continuation: bool
    """Whether the previous chunk stops at `fit_start`."""


class _MomentAccumulator:
    """Adds states to the moments in blocks, so that memory use is independent of their number."""

    def __init__(self, size: int, targets: Matrix) -> None:
        self._targets = targets
        self._states = np.empty((_BLOCK_ROWS, size))
        self._rows = np.empty(_BLOCK_ROWS, np.intp)
        self._row_count = 0
        self._gram = np.zeros((size, size))
        self._cross = np.zeros((size, targets.shape[1]))

    def reserve(self, rows: Indices) -> Array:
        """Return a buffer of shape (*rows.shape, size) for the states after the input `rows`."""
        if self._row_count + rows.size > _BLOCK_ROWS:
            self._flush()
        span = slice(self._row_count, self._row_count + rows.size)
        self._rows[span], self._row_count = rows.ravel(), span.stop
        return self._states[span].reshape(*rows.shape, self._states.shape[1])

    def finalise(self) -> Moments:
        self._flush()
        return Moments(self._gram, self._cross)

    def _flush(self) -> None:
        states = self._states[: self._row_count]
        self._gram += states.T @ states
        self._cross += states.T @ self._targets[self._rows[: self._row_count] + 1]
        self._row_count = 0


@np.errstate(over="ignore")
def _measure_memory(neurons: NeuronLayer, inputs: Matrix) -> int | None:
    """Return the steps until two initial states converge under `inputs`; None if they do not."""
    states: States = np.zeros((neurons.size, 2))
    states[:, 1] = np.cos(np.arange(neurons.size))
    for step, pair in enumerate(np.repeat(inputs[:_MAX_MEMORY_STEPS, :, None], 2, axis=2), start=1):
        states = neurons.advance(states, pair)
        if step % 4 == 0 and np.abs(states[:, 0] - states[:, 1]).max() < _STATE_TOLERANCE:
            return step
    return None


def _split_chunk(chunk: _Chunk, length: int, overlap: int) -> list[_Chunk]:
    count = math.ceil((chunk.stop - chunk.fit_start) / length)
    edges = np.linspace(chunk.fit_start, chunk.stop, count + 1).astype(int).tolist()
    return [
        _Chunk(max(chunk.start, fit_start - overlap), fit_start, stop, is_continuation=index > 0)
        for index, (fit_start, stop) in enumerate(pairwise(edges))
    ]


def _run_chunks(
    neurons: NeuronLayer, inputs: Matrix, targets: Matrix, chunks: list[_Chunk]
) -> tuple[Moments, float]:
    """Return the moments of `chunks`, and the largest state mismatch at a boundary between two."""
    start, fit_start, stop, is_continuation = np.array(chunks).T
    warmups, lengths = fit_start - start, stop - start
    warmed_states, final_states = np.zeros((2, len(chunks), neurons.size))

    @np.errstate(over="ignore")
    def run_batch(active: Indices, accumulator: _MomentAccumulator) -> None:
        states: States = np.zeros((neurons.size, len(active)))
        step = 0
        # An event is a step at which some chunk finishes its warm-up or ends.
        for event in np.unique([warmups[active], lengths[active]]).tolist():
            is_fitted = warmups[active] <= step
            columns = slice(None) if is_fitted.all() else np.flatnonzero(is_fitted)
            stride = max(1, _BLOCK_ROWS // (8 * len(active)))
            for offset in range(step, event, stride):
                rows = start[active] + np.arange(offset, min(offset + stride, event))[:, None]
                buffer = accumulator.reserve(rows[:, columns])
                for samples, buffer_row in zip(inputs[rows], buffer, strict=True):
                    states = neurons.advance(states, samples.T)
                    buffer_row[:] = states.T[columns]
            step = event
            is_warmed, is_finished = warmups[active] == step, lengths[active] == step
            warmed_states[active[is_warmed]] = states.T[is_warmed]
            final_states[active[is_finished]] = states.T[is_finished]
            active, states = active[~is_finished], np.ascontiguousarray(states[:, ~is_finished])

    def run_part(part: Indices) -> Moments:
        accumulator = _MomentAccumulator(neurons.size, targets)
        for batch in np.array_split(part, math.ceil(len(part) / (2 * _TARGET_CHUNK_COUNT))):
            run_batch(batch, accumulator)
        return accumulator.finalise()

    # The split depends on the workload and not on the core count, so rounding is reproducible.
    part_count = 2 if neurons.size * len(chunks) >= 24_000 and len(chunks) > 1 else 1
    parts = np.array_split(np.argsort(-lengths, kind="stable"), part_count)
    moments = reduce(add, map_in_threads(run_part, parts))
    continuations = np.flatnonzero(is_continuation)
    mismatch = np.abs(warmed_states[continuations] - final_states[continuations - 1])
    return moments, float(mismatch.max(initial=0))
