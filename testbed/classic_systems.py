"""Classic systems that are not among the presets. The forecasting method was tuned on them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import parc_dash as parc
from parc_dash.dynamics.bifurcations import find_bifurcations
from parc_dash.dynamics.continuation import continue_branch, find_fixed_point
from parc_dash.dynamics.periodic_orbits import continue_cycle, find_cycle
from testbed.systems import make_flow, make_map

SAMPLE_COUNT = 2400
"""Per parameter value."""


@dataclass(frozen=True)
class ClassicSystem:
    """A system, its recording protocol, and the kind of bifurcation within `bounds`."""

    name: str
    kind: str
    rule: Callable
    dt: float | None
    """The sampling interval of a flow, or None for a map."""
    start: tuple
    parameters: tuple
    """The recorded values of ε."""
    bounds: tuple
    protocol: str
    """One of "transient", "settled" and "noise-driven"."""
    kick: float = 0.0
    """The size of the initial perturbation, or the standard deviation of the process noise."""
    is_univariate: bool = False
    """Whether only the first variable is observed."""
    run_length: int = SAMPLE_COUNT

    @property
    def system(self):
        """The `System` to simulate."""
        options = {"variables": len(self.start), "start": self.start, "settling_time": 1500}
        if self.dt:
            return make_flow(self.rule, dt=self.dt, **options)
        return make_map(self.rule, **options)

    def simulate_recordings(self, noise, seed):
        """Return recordings with measurement noise of `noise` standard deviations per channel."""
        rng, system = np.random.default_rng(seed), self.system
        if self.protocol == "noise-driven":
            runs = []
            for parameter in self.parameters:
                states = [system.find_attractor_state(parameter)]
                for forcing in rng.normal(0, self.kick, (SAMPLE_COUNT + 200, len(self.start))):
                    states.append(system.step(states[-1], parameter) + forcing)
                runs.append((parameter, np.array(states[-SAMPLE_COUNT:])))
        else:
            run_count = SAMPLE_COUNT // self.run_length
            recordings = parc.simulate(
                system, self.parameters, self.run_length, runs=run_count, kick=self.kick, seed=seed
            )
            runs = [(recording.parameter, recording.values) for recording in recordings]
        channel_scales = np.concatenate([values for _, values in runs]).std(axis=0)
        channels = slice(1 if self.is_univariate else None)
        return [
            parc.Recording(
                parameter,
                (values + noise * channel_scales * rng.normal(size=values.shape))[:, channels],
                system.dt,
            )
            for parameter, values in runs
        ]

    def compute_critical_value(self):
        """Locate the nearest bifurcation by numerical continuation of the equations."""
        system, reference = self.system, self.parameters[1]
        if self.kind in ("period-doubling", "cycle-fold"):
            is_doubled = self.protocol == "settled" and self.kind == "period-doubling"
            origin = self.bounds[0] if is_doubled else reference
            orbit = system.compute_orbit(system.find_attractor_state(origin), origin, 400)
            cycle = find_cycle(system, orbit, origin)
            branch = continue_cycle(cycle, self.bounds, np.ptp(self.bounds))
            bifurcations = find_bifurcations(cycle.return_map, branch)
        else:
            state = system.find_attractor_state(reference)
            centroid = system.compute_trajectory(state, reference, 500).mean(axis=0)
            fixed_point = find_fixed_point(system, centroid, reference)
            branch = continue_branch(system, fixed_point, reference, self.bounds)
            bifurcations = find_bifurcations(system, branch)
        return min(bifurcations, key=lambda point: abs(point.parameter - reference)).parameter


def _evaluate_brusselator(x, y, b):
    return 1 - (b + 1) * x + x * x * y, b * x - x * x * y


def _evaluate_selkov(x, y, b):
    return -x + 0.08 * y + x * x * y, b - 0.08 * y - x * x * y


def _evaluate_predation(n, p, k):
    consumption = n * p / (1 + n)
    return n * (1 - n / k) - consumption, consumption - 0.4 * p


def _evaluate_fitzhugh(v, w, current):
    return v - v**3 / 3 - w + current, 0.3 * (v + 0.7 - 0.5 * w)


def _evaluate_genesio(x, y, z, a):
    return y, z, -x - 1.1 * y - a * z + x * x


def _evaluate_schnakenberg(x, y, b):
    return 0.1 - x + x * x * y, b - x * x * y


def _evaluate_lengyel(x, y, b):
    iodination = x * y / (1 + x * x)
    return 10 - x - 4 * iodination, b * (x - iodination)


def _evaluate_goodwin(x, y, z, decay):
    return 1 / (1 + z**12) - decay * x, x - decay * y, y - decay * z


def _evaluate_bautin(x, y, mu):
    r2 = x * x + y * y
    rate, frequency = mu + r2 - r2 * r2, 2 + 0.3 * r2
    return rate * x - frequency * y, rate * y + frequency * x


HOPF, DOUBLING = "neimark-sacker", "period-doubling"
CLASSIC_SYSTEMS = [
    ClassicSystem(
        "Brusselator",
        HOPF,
        _evaluate_brusselator,
        dt=0.2,
        start=(1, 2),
        parameters=(1.6, 1.7, 1.8, 1.9),
        bounds=(1.5, 2.3),
        protocol="transient",
        kick=0.2,
        run_length=200,
    ),
    ClassicSystem(
        "Sel'kov",
        HOPF,
        _evaluate_selkov,
        dt=0.3,
        start=(1, 1),
        parameters=(0.76, 0.78, 0.8, 0.82),
        bounds=(0.72, 0.92),
        protocol="settled",
    ),
    ClassicSystem(
        "Rosenzweig-MacArthur",
        HOPF,
        _evaluate_predation,
        dt=0.4,
        start=(1, 1),
        parameters=(2.45, 2.55, 2.65),
        bounds=(2.1, 2.8),
        protocol="settled",
        is_univariate=True,
    ),
    ClassicSystem(
        "FitzHugh-Nagumo",
        HOPF,
        _evaluate_fitzhugh,
        dt=0.4,
        start=(-1, -0.5),
        parameters=(-0.05, 0.02, 0.09, 0.15),
        bounds=(-0.1, 0.4),
        protocol="noise-driven",
        kick=0.005,
    ),
    ClassicSystem(
        "Ricker map",
        "flip",
        lambda x, r: (x * np.exp(r * (1 - x)),),
        dt=None,
        start=(0.8,),
        parameters=(1.6, 1.7, 1.8, 1.9),
        bounds=(1.5, 2.3),
        protocol="transient",
        kick=0.3,
        run_length=20,
    ),
    ClassicSystem(
        "Harvested population",
        "fold",
        lambda x, h: (x * (1 - x) - h,),
        dt=0.5,
        start=(0.8,),
        parameters=(0.17, 0.19, 0.21, 0.23),
        bounds=(0.15, 0.3),
        protocol="transient",
        kick=0.1,
        run_length=40,
    ),
    ClassicSystem(
        "Delayed logistic map",
        HOPF,
        lambda x, y, r: (r * x * (1 - y), x),
        dt=None,
        start=(0.4, 0.4),
        parameters=(2.04, 2.07, 2.1),
        bounds=(1.9, 2.12),
        protocol="settled",
    ),
    ClassicSystem(
        "Genesio-Tesi",
        DOUBLING,
        _evaluate_genesio,
        dt=0.2,
        start=(0.1, 0.1, 0),
        parameters=(0.58, 0.6, 0.62),
        bounds=(0.51, 0.64),
        protocol="transient",
        kick=0.04,
        run_length=200,
    ),
    ClassicSystem(
        "Hénon map, period 2",
        DOUBLING,
        lambda x, y, a: (1 - a * x * x + y, 0.3 * x),
        dt=None,
        start=(0.5, 0),
        parameters=(0.75, 0.8, 0.85),
        bounds=(0.7, 1.0),
        protocol="transient",
        kick=0.05,
        is_univariate=True,
        run_length=40,
    ),
    ClassicSystem(
        "Schnakenberg",
        HOPF,
        _evaluate_schnakenberg,
        dt=0.25,
        start=(1, 1),
        parameters=(0.85, 0.9, 0.95, 1.0),
        bounds=(0.65, 1.05),
        protocol="transient",
        kick=0.1,
        is_univariate=True,
        run_length=200,
    ),
    ClassicSystem(
        "Lengyel-Epstein",
        HOPF,
        _evaluate_lengyel,
        dt=0.1,
        start=(2, 4),
        parameters=(3.0, 3.15, 3.3),
        bounds=(2.8, 3.9),
        protocol="settled",
    ),
    ClassicSystem(
        "Goodwin",
        HOPF,
        _evaluate_goodwin,
        dt=0.2,
        start=(0.5, 0.7, 1),
        parameters=(0.74, 0.77, 0.8),
        bounds=(0.6, 0.85),
        protocol="transient",
        kick=0.05,
        run_length=200,
    ),
    ClassicSystem(
        "Sine map",
        "flip",
        lambda x, r: (r * np.sin(np.pi * x),),
        dt=None,
        start=(0.5,),
        parameters=(0.74, 0.76, 0.78),
        bounds=(0.66, 0.8),
        protocol="settled",
    ),
    ClassicSystem(
        "Grazing",
        "fold",
        lambda x, c: (x * (1 - x / 10) - c * x * x / (1 + x * x),),
        dt=0.5,
        start=(8,),
        parameters=(2.0, 2.15, 2.3, 2.45),
        bounds=(1.9, 2.9),
        protocol="transient",
        kick=1.0,
        run_length=40,
    ),
    ClassicSystem(
        "Maynard Smith map",
        HOPF,
        lambda x, y, b: (y, 0.5 * y + b - x * x),
        dt=None,
        start=(0.5, 0.5),
        parameters=(0.3, 0.35, 0.4, 0.45),
        bounds=(0.25, 0.65),
        protocol="noise-driven",
        kick=0.01,
    ),
    ClassicSystem(
        "Hénon map, fixed point",
        "flip",
        lambda x, y, a: (1 - a * x * x + y, 0.3 * x),
        dt=None,
        start=(0.8, 0.2),
        parameters=(0.2, 0.25, 0.3),
        bounds=(0.15, 0.5),
        protocol="transient",
        kick=0.2,
        is_univariate=True,
        run_length=30,
    ),
    ClassicSystem(
        "Rössler in a",
        DOUBLING,
        lambda x, y, z, a: (-y - z, x + a * y, 2 + z * (x - 4)),
        dt=0.2,
        start=(1, 1, 0.5),
        parameters=(0.29, 0.305, 0.32),
        bounds=(0.27, 0.37),
        protocol="transient",
        kick=0.3,
        run_length=200,
    ),
    ClassicSystem(
        "Bautin",
        "cycle-fold",
        _evaluate_bautin,
        dt=0.1,
        start=(1, 0),
        parameters=(-0.2, -0.15, -0.1, -0.05),
        bounds=(-0.35, -0.02),
        protocol="transient",
        kick=0.1,
        run_length=100,
    ),
]
