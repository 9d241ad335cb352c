"""Recording an example system as an experimenter would."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.exceptions import ParcError, check_finite, check_integer
from parc_dash.recording import Recording
from parc_dash.systems.building import bind_second_parameter
from parc_dash.systems.built_in import get_system
from parc_dash.systems.system import System

MAX_SAMPLES = 20_000_000
_START_SPACING = 37
"""Samples between the starting points of two runs."""


def simulate(
    system: str | System,
    parameters: ArrayLike,
    steps: int = 2000,
    *,
    dt: float | None = None,
    runs: int = 1,
    kick: ArrayLike = 0.0,
    seed: int = 0,
) -> list[Recording]:
    """Record a system at each parameter value, once it has settled.

    Parameters
    ----------
    system
        One from `equations`, or `stuart-landau`, `van-der-pol`, `logistic`, `rossler`, `lorenz`,
        `ikeda`, `food-chain`, `power-system` or `detuning`.
    parameters
        The values of ε, or pairs of values for a system with a second parameter.
    steps
        Samples in each recording.
    dt
        Time between the samples of a flow. Each system has a default.
    runs
        Recordings at each value. Each starts from another point of the settled orbit.
    kick
        Before each run, every variable is displaced at random by up to this much: one number, or
        one for each. The recovery shows the directions that a settled orbit never visits.
    seed
        Chooses the kicks.

    Examples
    --------
    >>> simulate("stuart-landau", [3.65, 3.70], steps=500)[1]
    Recording(parameter=3.7, values=<(500, 4)>, dt=0.05)
    """
    source = system if isinstance(system, System) else get_system(str(system))
    given = check_finite(parameters, "parameters")
    pairs = given.ndim == 2 and given.shape[1] == 2
    if pairs and not source.definition.second:
        raise ParcError(f"{source.title} has one parameter. To give it two, see `second`.")
    if not (values := (given if pairs else given.reshape(-1, 1)).tolist()):
        raise ParcError("Give at least one parameter value.")
    runs = check_integer(runs, "runs", 1, 10_000)
    steps = check_integer(steps, "steps", 1, MAX_SAMPLES // (runs * len(values)))
    if dt is not None and dt != source.dt:
        if not source.is_flow:
            raise ParcError(f"{source.title} advances in whole steps, so dt cannot be set.")
        if not 0 < dt <= 100:
            raise ParcError(f"dt must be above 0 and at most 100, not {dt!r}.")
        source = replace(source, dt=dt)
    if (reach := np.abs(check_finite(kick, "kick"))).shape not in ((), (len(source.variables),)):
        raise ParcError(f"kick must be one number, or one for each of {len(source.variables)}.")
    random = np.random.default_rng(check_integer(seed, "seed", 0, 2**32 - 1))
    recordings = []
    for parameter, *second in values:
        own = bind_second_parameter(source, *second) if second else source
        place = (parameter, *second) if second else parameter
        starts = own.compute_trajectory(
            own.find_attractor_state(parameter), parameter, runs * _START_SPACING, 1e-8
        )
        for start in starts[::_START_SPACING]:
            kicked = start + random.uniform(-reach, reach, len(start))
            series = own.compute_trajectory(kicked, parameter, steps)
            recordings.append(Recording(place, series, source.dt, source.labels))
    return recordings


@lru_cache(maxsize=16)
def simulate_cached(
    system: System,
    training: tuple[float, ...] | tuple[tuple[float, float], ...],
    steps: int,
    runs: int,
    kick: float | tuple[float, ...],
) -> tuple[Recording, ...]:
    """Simulate, and keep the last few results."""
    return tuple(simulate(system, training, steps, runs=runs, kick=kick))
