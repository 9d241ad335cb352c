"""Simulated experiments on the systems of `literature_systems`, all with the same design.

Within each group, the systems alternate between the tuning set and the held-out set.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

import parc_dash as parc
from parc_dash.dynamics.bifurcations import find_bifurcations
from parc_dash.dynamics.continuation import ArclengthScales, continue_branch, continue_fixed_point
from parc_dash.dynamics.periodic_orbits import continue_cycle, find_cycle
from testbed.literature_systems import SYSTEM_GROUPS, SystemSpec
from testbed.systems import make_flow, make_map

SAMPLE_COUNT, NOISE_DRIVEN_SAMPLE_COUNT = 2400, 20_000
"""Per value of ε."""
PARAMETER_OFFSETS = np.array([1.5, 2.5, 3.5, 4.5])
"""The distances of the recorded values from the critical value, in units of `spacing`."""
_SAMPLES_PER_PERIOD, _SAMPLES_PER_DECAY_TIME = 28, 8
_CYCLE_GROUPS = ("period-doubling", "forced")


class _PilotResult(NamedTuple):
    critical_value: float
    dt: float
    stable_state: np.ndarray
    """A state on the attractor at `stable_parameter`."""


@dataclass(frozen=True)
class LiteratureExperiment:
    """A system with its bifurcation, and the time step and parameter values for recording it.

    The `protocol` of its methods is "kicked", "noise-driven" or "settled".
    """

    group: str
    spec: SystemSpec

    @property
    def kind(self):
        """The kind of bifurcation."""
        return "period-doubling" if self.group == "forced" else self.group

    @property
    def critical_value(self):
        """The value of ε at the bifurcation."""
        return self._pilot.critical_value

    @cached_property
    def system(self):
        """The system as a map from one sample to the next."""
        return self._build_system(float(f"{self._pilot.dt:.2g}"), self._pilot.stable_state)

    @cached_property
    def protocols(self):
        """The recording protocols that apply to this system."""
        if self.group in _CYCLE_GROUPS:
            return ("kicked",)
        protocols = ("kicked", "noise-driven")
        if self.kind not in ("neimark-sacker", "flip"):
            return protocols
        try:
            runs = self._simulate_runs("settled", 0)
        except parc.ParcError:
            return protocols
        # The bifurcation must be supercritical: amplitude ∝ √|ε − ε_c|, approximately.
        amplitudes = [np.linalg.norm(values.std(axis=0)) for _, values in runs]
        is_supercritical = 1.3 < amplitudes[-1] / (amplitudes[0] + 1e-9) < 2.5
        return (*protocols, "settled") if is_supercritical else protocols

    def get_parameters(self, protocol):
        """Return the recorded values of ε, nearest first. For "settled" they lie past ε_c."""
        side = np.sign(self.spec.stable_parameter - self.critical_value)
        side *= -1 if protocol == "settled" else 1
        return self.critical_value + side * self.spec.spacing * PARAMETER_OFFSETS

    def get_distance(self, protocol):
        """Return the distance from the nearest recorded value to the critical value."""
        return abs(self.get_parameters(protocol)[0] - self.critical_value)

    def get_bounds(self, protocol):
        """Return the search range, from the farthest recorded value to two distances past ε_c."""
        parameters = self.get_parameters(protocol)
        return tuple(sorted((parameters[-1], 3 * self.critical_value - 2 * parameters[0])))

    def simulate_recordings(self, protocol, noise, seed):
        """Return recordings with measurement noise of `noise` standard deviations per channel.

        If `seed % 3 == 2`, only the first variable is observed, and the forcing if there is one.
        """
        runs, rng = self._simulate_runs(protocol, seed), np.random.default_rng([seed, 1])
        channel_scales = np.concatenate([values for _, values in runs]).std(axis=0)
        channels = [0] if seed % 3 == 2 else list(range(len(channel_scales)))
        if self.group == "forced":
            channels = sorted({*channels, 2} - {3})
        return [
            parc.Recording(
                parameter,
                (values + noise * channel_scales * rng.normal(size=values.shape))[:, channels],
                self.system.dt,
            )
            for parameter, values in runs
        ]

    def _build_system(self, dt, start=()):
        start = tuple(start) or self.spec.start
        options = {"variables": len(start), "start": start, "settling_time": 3000}
        if self.spec.is_flow:
            return make_flow(self.spec.rule, dt=dt, substep=dt / 6, **options)
        return make_map(self.spec.rule, **options)

    @cached_property
    def _pilot(self):
        """The critical value and the time step, from continuation at a provisional step of 0.1."""
        spec, origin = self.spec, self.spec.stable_parameter
        bounds = tuple(sorted(map(float, (origin, spec.unstable_parameter))))
        system = self._build_system(0.1 if spec.is_flow else 1)
        state = system.find_attractor_state(origin)
        if self.group in _CYCLE_GROUPS:
            cycle = find_cycle(system, system.compute_orbit(state, origin, 500), origin)
            branch = continue_cycle(cycle, bounds, np.ptp(bounds))
            bifurcations = find_bifurcations(cycle.return_map, branch)
            nearest = min(bifurcations, key=lambda point: abs(point.parameter - origin))
            assert nearest.kind == "flip"
            return _PilotResult(nearest.parameter, 0.1 * cycle.period / _SAMPLES_PER_PERIOD, state)
        critical_value, rotation_number = spec.critical_value, 0
        if critical_value is None:
            scales = ArclengthScales(10.0 * max(spec.kick), np.ptp(bounds))
            branch = continue_branch(system, state, origin, bounds, scales=scales)
            bifurcations = find_bifurcations(system, branch)
            primary = [point for point in bifurcations if not point.other_unstable_count]
            nearest = min(primary, key=lambda point: abs(point.parameter - origin))
            assert nearest.kind == self.kind
            critical_value, rotation_number = nearest.parameter, nearest.rotation_number
        if not spec.is_flow:
            dt = 1
        elif rotation_number:
            dt = 0.1 / rotation_number / _SAMPLES_PER_PERIOD
        else:
            midpoint = critical_value + np.sign(origin - critical_value) * 3 * spec.spacing
            fixed_point = self._build_system(0.1, state).find_attractor_state(midpoint)
            eigenvalues = np.linalg.eigvals(system.compute_jacobian(fixed_point, midpoint))
            dt = 0.1 / -np.log(np.abs(eigenvalues).max()) / _SAMPLES_PER_DECAY_TIME
        return _PilotResult(critical_value, dt, state)

    def _find_fixed_point(self, parameter):
        origin = float(self.spec.stable_parameter)
        return continue_fixed_point(self.system, self._pilot.stable_state, origin, parameter)

    @cache  # noqa: B019 - the instances live as long as the process
    def _simulate_runs(self, protocol, seed):
        """Return (ε, samples) for each run, without measurement noise."""
        parameters, rng = self.get_parameters(protocol), np.random.default_rng(seed)
        if protocol == "settled":
            return self._simulate_steady_states(parameters, offset=seed)
        if protocol == "noise-driven":
            return self._simulate_noise_driven(parameters, rng)
        return self._simulate_transients(parameters, rng)

    def _simulate_steady_states(self, parameters, offset):
        perturbed_start = self.system.initial_state + 0.01 * np.array(self.spec.kick)
        system, runs = self._build_system(self.system.dt, perturbed_start), []
        for parameter in parameters:
            state = system.find_attractor_state(parameter)
            trajectory = system.compute_trajectory(state, parameter, 2 * SAMPLE_COUNT)
            runs.append((parameter, trajectory[offset : offset + SAMPLE_COUNT]))
        return runs

    def _simulate_transients(self, parameters, rng):
        system, kick, runs = self.system, np.array(self.spec.kick), []
        steps = 200 if self.kind in ("neimark-sacker", "period-doubling") else 40
        steps = 400 if self.group == "forced" else steps if system.is_flow else 30
        is_cycle = self.group in _CYCLE_GROUPS
        find_state = system.find_attractor_state if is_cycle else self._find_fixed_point
        for parameter in parameters:
            orbit = system.compute_trajectory(find_state(parameter), parameter, 400)
            starts = orbit[rng.integers(400, size=2 * SAMPLE_COUNT // steps)]
            starts += kick * rng.uniform(-1, 1, starts.shape)
            outputs = system.run(starts.T, np.full(len(starts), parameter), steps)[0]
            # Discard the runs that end on another attractor.
            offsets = (outputs[:, -1, None] - orbit) / kick.max()
            converged = outputs[np.linalg.norm(offsets, axis=2).min(axis=1) < 2]
            runs += [(parameter, values) for values in converged[: SAMPLE_COUNT // steps]]
        return runs

    def _simulate_noise_driven(self, parameters, rng):
        """Add process noise that gives a standard deviation of `kick / 5` at `parameters[0]`."""
        system, kick = self.system, np.array(self.spec.kick)
        fixed_points = np.array([self._find_fixed_point(value) for value in parameters]).T
        propagator = system.compute_jacobian(fixed_points[:, 0], parameters[0])
        covariance = np.diag(kick**2)
        for _ in range(12):  # the stationary covariance, by the doubling algorithm
            covariance = covariance + propagator @ covariance @ propagator.T
            propagator = propagator @ propagator
        noise_scales = kick / 5 / np.sqrt(np.max(np.diag(covariance) / kick**2))
        while True:  # retry with less noise if a run escapes
            states, state = [], fixed_points
            for noise in rng.normal(size=(NOISE_DRIVEN_SAMPLE_COUNT + 300, *state.shape)):
                state = system.run(state, parameters, 1)[1] + noise_scales[:, None] * noise
                states.append(state)
            if (np.abs(states - fixed_points) < 3 * kick[:, None]).all():
                return list(zip(parameters, np.transpose(states[300:], (2, 0, 1)), strict=True))
            noise_scales *= 0.7


def _select_experiments(parity):
    return [
        LiteratureExperiment(group, spec)
        for group, specs in SYSTEM_GROUPS.items()
        for spec in specs[parity::2]
    ]


TUNING_EXPERIMENTS = _select_experiments(0)
HELD_OUT_EXPERIMENTS = _select_experiments(1)
