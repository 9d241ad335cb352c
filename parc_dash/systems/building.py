"""A first run of unknown equations, to find what they settle into and how fast they move."""
# MERGED DOCSTRING: Making a system from its definition, and choosing the time steps that it leaves open.

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from parc_dash.arrays import Array, Complex, Matrix, Series, State
from parc_dash.exceptions import ParcError
from parc_dash.recording import Labels
from parc_dash.systems.definition import (
    MAX_TEXT_LENGTH,
    SystemDefinition,
    get_required_arguments,
    trace_function,
)
from parc_dash.systems.integration import (
    EvaluationLimitError,
    differentiate_program,
    integrate_flow,
    iterate_map,
)
from parc_dash.systems.parser import ParsedEquations, parse_equations
from parc_dash.systems.system import System

_PILOT_SAMPLES, _MAX_PILOT_ROUNDS, _MAX_MAP_STEPS = 3000, 40, 64_000
_OPERATIONS_PER_ROUND, _EVALUATION_OVERHEAD = 2e7, 100
"""Operations that one round may take, and those that an evaluation costs besides its own."""
_MIN_PERIODS, _AMPLITUDE_TOLERANCE, _MAX_PERIODS = 20, 0.02, 400
"""Motion has settled if its size changes less than this over so many turns, or after many."""
_CONVERGENCE_TOLERANCE, _NEUTRAL_RATE_FRACTION = 1e-3, 1e-9
"""Shares of an orbit's extent within which it rests, and of the fastest rate that is no rate."""


@dataclass(frozen=True, eq=False)
class PilotRun:
    """What an orbit has settled into."""

    settling_time: float
    """How long that took."""
    states: Series
    """Samples of the lasting motion; one row for a fixed point."""
    variable_scales: Array
    """The largest value of each variable on the way."""
    eigenvalues: Complex
    """Of the equations' own Jacobian at those states: (states, variables)."""
    angular_frequency: float
    """The angular frequency of the quickest variable of a flow that keeps moving."""

    @property
    def is_fixed_point(self) -> bool:
        """Whether it is a fixed point."""
        return len(self.states) == 1


@lru_cache(maxsize=32)
@np.errstate(all="ignore")
def _run_until_settled(
    equations: ParsedEquations, start: tuple[float, ...], parameter: float
) -> PilotRun:
    """Run for twice as long, again and again. An error's message lacks its subject."""
    state, elapsed, extent = np.array(start), 0.0, np.zeros(len(start))
    sizes = np.abs(state)
    if not np.isfinite(equations.rule(*start, parameter)).all():
        raise ParcError("is undefined at its start. Look for a division by zero, log or sqrt")
    quickest = np.abs(
        np.linalg.eigvals(_compute_jacobians(equations, state[None], parameter))
    ).max()
    span = 20 / (quickest or 1) if equations.is_flow else 500
    for _ in range(_MAX_PILOT_ROUNDS):
        states = _run_round(equations, state, parameter, span, sizes)
        state, elapsed, late = states[-1], elapsed + span, states[len(states) // 2 :]
        sizes, extent = np.fmax(sizes, np.abs(states).max(0)), np.fmax(extent, np.ptp(states, 0))
        units = np.where(sizes > 0, sizes, 1)
        moving = np.ptp(late, axis=0) > np.fmax(_CONVERGENCE_TOLERANCE * extent, 1e-9 * sizes)
        if not moving.any() and (
            rest := _find_stable_fixed_point(equations, state, parameter, units, extent)
        ):
            return PilotRun(elapsed, rest[0][None], units, rest[1][None], 0)
        turns = np.diff(late > late.mean(axis=0), axis=0).sum(axis=0)[moving].max(initial=0) / 2
        enough = turns >= _MIN_PERIODS and 2 * turns * elapsed / span >= _MAX_PERIODS
        if turns >= _MIN_PERIODS and _is_stationary(
            states[:, moving], np.inf if enough else _AMPLITUDE_TOLERANCE
        ):
            rates = np.array(
                np.broadcast_arrays(*equations.rule.array_function(*late.T, parameter))
            )
            pace = (rates.std(axis=1) / late.std(axis=0))[moving].max()
            values = np.linalg.eigvals(_compute_jacobians(equations, late[::5], parameter))
            return PilotRun(elapsed, late, units, values + 0j, float(pace))
        span *= 1 + (turns < 2 * _MIN_PERIODS)
        if turns * elapsed / span > _MAX_PERIODS or (
            span > _MAX_MAP_STEPS and not equations.is_flow
        ):
            break
    raise ParcError(
        "never settles. A variable that keeps growing, such as an angle, cannot be used"
    )


def _run_round(
    equations: ParsedEquations, state: State, parameter: float, span: float, sizes: Array
) -> Series:
    rule, floor = equations.rule, 1e-3 * np.where(sizes > 0, sizes, sizes.max() or 1)
    calls, times = (
        _OPERATIONS_PER_ROUND / (len(rule.instructions) + _EVALUATION_OVERHEAD),
        np.linspace(0, span, _PILOT_SAMPLES),
    )
    try:
        if equations.is_flow:
            states = integrate_flow(rule, state, parameter, times, 1e-6, floor, lambda _: calls)
        else:
            states = iterate_map(rule, state, parameter, int(span))
    except EvaluationLimitError:
        raise ParcError("runs away, keeps growing or is too stiff to follow") from None
    if not np.abs(states).max() < 1e100:
        raise ParcError("runs off to infinity, or to where it is undefined. Try another start")
    return states


def _is_stationary(states: Series, change: float) -> bool:
    """Tell whether the second half has the place of the first, and its size to within `change`."""
    first, last = np.array_split(states, 2)
    stays = np.abs(last.mean(axis=0) - first.mean(axis=0)) < states.std(axis=0)
    return bool((stays & (np.abs(last.std(axis=0) / first.std(axis=0) - 1) < change)).all())


def _find_stable_fixed_point(
    equations: ParsedEquations, state: State, parameter: float, units: Array, extent: Array
) -> tuple[State, Complex] | None:
    """Return the stable fixed point that the state has all but reached, with its eigenvalues."""
    rest, own = state, 0 if equations.is_flow else 1
    for _ in range(4):  # Newton's method
        jacobian = _compute_jacobians(equations, rest[None], parameter)[0] * units / units[:, None]
        residual = np.nan_to_num((equations.rule(*rest, parameter) - own * rest) / units)
        rest = rest - units * np.linalg.lstsq(jacobian - own * np.eye(len(rest)), residual)[0]
    values = np.linalg.eigvals(jacobian) + 0j
    growth = values.real.max() if equations.is_flow else np.abs(values).max() - 1
    if not (
        np.abs(rest - state) <= 10 * _CONVERGENCE_TOLERANCE * np.fmax(extent, 1e-6 * units)
    ).all():
        return None
    if abs(growth) <= _NEUTRAL_RATE_FRACTION * np.abs(values).max():
        raise ParcError(
            "rests in a state that is only just stable. If a sum of its variables never changes, "
            "use that to leave one of them out"
        )
    if growth > 0 and (np.abs(rest - state) <= 1e-14 * units).all():
        raise ParcError("stays on an unstable fixed point. Move the start a little off it")
    return (rest, values) if growth < 0 else None


def _compute_jacobians(equations: ParsedEquations, states: Series, parameter: float) -> Matrix:
    count = states.shape[1]
    ends = differentiate_program(equations.rule).array_function(
        *states.T, *np.eye(count)[:, :, None], parameter
    )
    columns = [np.broadcast_to(each, (count, len(states))) for each in ends[count:]]
    jacobians: Matrix = np.nan_to_num(np.transpose(columns, (2, 0, 1)), posinf=0, neginf=0)
    return jacobians


_MAX_SUBSTEPS = 100
_PHASE_PER_SAMPLE = 0.25
"""Radians that the motion turns in one sample, or e-folds by which it recovers."""
_MAX_OVERSAMPLING = 8
"""A sample may be this many times shorter than that, for the sake of quicker modes."""
_MAX_PHASE_PER_SUBSTEP, _MAX_DECAY_PER_SUBSTEP = 0.06, 0.8
"""The most radians in a Runge-Kutta step, and the most e-folds of a mode that only dies away."""
_MAX_SETTLING_SAMPLES = 200_000
"""In samples."""


def equations(
    source: str | PathLike[str] | Callable[..., Any], *, flow: bool = True, **keys: Any
) -> System:
    """Make a system from a system file, from the text of one, or from a function.

    Parameters
    ----------
    source
        A function takes each variable and then the parameter, and returns the rates of change. It
        may use arithmetic and NumPy's functions.
    flow
        False for a function that returns a map's next state.
    **keys
        Keys of a system file, in place of its own. A function needs `start`, `train` and `range`.

    Raises
    ------
    ParcError
        With the place of a mistake, or if the system does not settle at a training value.

    Examples
    --------
    >>> def ricker(x, r):
    ...     return x * np.exp(r * (1 - x))
    >>> equations(ricker, flow=False, start={"x": 0.5}, train=[1.7, 1.8, 1.9], range=[1.6, 2.3])
    name = "ricker"
    parameter = "r"
    equations = [
      "x[n+1] = x*exp(r*(1 - x))",
    ]
    start = { x = 0.5 }
    train = [1.7, 1.8, 1.9]
    range = [1.6, 2.3]
    """
    if callable(source):
        if len(names := get_required_arguments(source)) < 2:
            raise ParcError("The function must take each variable and then the parameter.")
        if isinstance(keys.get("start"), Sequence | np.ndarray):
            keys["start"] = dict(zip(names, keys["start"], strict=False))
        own = {"parameter": names[-1], "equations": trace_function(source, names, is_flow=flow)}
        if (name := getattr(source, "__name__", "")).isidentifier():
            own["name"] = name
    else:
        is_text = isinstance(source, str) and ("\n" in source or " = " in source)
        own = dict(
            SystemDefinition.from_toml(str(source) if is_text else _read_system_file(Path(source)))
        )
    return build_system(SystemDefinition.from_mapping(own | keys))


def _read_system_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_TEXT_LENGTH + 1)
    except OSError as error:
        raise ParcError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ParcError(f"{path} cannot be read: save it as UTF-8.") from None


def build_system(definition: SystemDefinition) -> System:
    """Read the equations. Time steps that are not given come from runs at the training values."""
    read = parse_equations(definition)
    labels = Labels(read.variables, parameter=definition.parameter, second=definition.second or "")
    dt, settling, substep = definition.dt, definition.settling_time, definition.substep
    if not read.is_flow:
        if dt not in (None, 1):
            raise ParcError("A map advances in whole steps, so leave dt out.")
        dt = substep = 1
    sizes = np.array([abs(definition.start[each]) or 1 for each in read.variables])
    if not (dt and settling and substep):
        pilots = [run_pilot(definition, read, each) for each in definition.train]
        sizes = np.max([each.variable_scales for each in pilots], axis=0)
        settling = settling or max(each.settling_time for each in pilots)
        dt = dt or _round_to_two_digits(min(map(_choose_sample_interval, pilots)))
        substep = substep or _choose_substep(definition, read, pilots, dt)
    if dt > _MAX_SUBSTEPS * substep * (1 + 1e-9):
        raise ParcError(
            f"{definition.name} is too stiff: a time step of {dt:g} needs {dt / substep:,.0f} "
            f"steps of integration, and the limit is {_MAX_SUBSTEPS}. Give a shorter dt, or "
            "replace the quickest variable by its steady value."
        )
    if settling > _MAX_SETTLING_SAMPLES * dt:
        raise ParcError(f"It takes over {_MAX_SETTLING_SAMPLES:,} time steps of {dt:g} to settle.")
    return System(definition, labels, read.rule, read.is_flow, dt, settling, substep, sizes)


@lru_cache(maxsize=64)
def bind_second_parameter(system: System, second: float) -> System:
    """Return a system of two parameters as one of the first, with the same time steps."""
    definition, labels = (
        system.definition.bind_second_parameter(second),
        replace(system.labels, second=""),
    )
    return replace(
        system, definition=definition, labels=labels, rule=parse_equations(definition).rule
    )


def run_pilot(definition: SystemDefinition, read: ParsedEquations, parameter: float) -> PilotRun:
    """Return what the system settles into from its start."""
    try:
        return _run_until_settled(
            read, tuple(definition.start[k] for k in read.variables), parameter
        )
    except ParcError as error:
        where = f"{definition.parameter} = {parameter:.10g}"
        raise ParcError(f"{definition.name}, at {where}, {error}.") from None


def _choose_sample_interval(pilot: PilotRun) -> float:
    if not pilot.is_fixed_point:
        return _PHASE_PER_SAMPLE / pilot.angular_frequency
    values = pilot.eigenvalues[0]
    slowest, quickest = abs(values[values.real.argmax()]), np.abs(values).max()
    ringing = np.abs(values[np.abs(values.imag) > -values.real]).max(initial=0)
    return float(
        _PHASE_PER_SAMPLE
        / max(min(np.sqrt(slowest * quickest), _MAX_OVERSAMPLING * slowest), ringing / 2)
    )


def _choose_substep(
    definition: SystemDefinition, read: ParsedEquations, pilots: list[PilotRun], dt: float
) -> float:
    """Return a step that integrates the whole range. No recording depends on it."""

    def needed(pilot: PilotRun) -> float:
        turning = max(pilot.angular_frequency, np.abs(pilot.eigenvalues.imag).max())
        return float(
            1
            / max(
                turning / _MAX_PHASE_PER_SUBSTEP,
                np.abs(pilot.eigenvalues).max() / _MAX_DECAY_PER_SUBSTEP,
            )
        )

    steps = [dt / 2, *map(needed, pilots)]
    for end in definition.range:
        with suppress(ParcError):
            steps.append(max(needed(run_pilot(definition, read, end)), dt / _MAX_SUBSTEPS))
    return min(steps)


def _round_to_two_digits(time: float) -> float:
    return float(f"{time:.2g}")
