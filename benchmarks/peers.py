"""Training and prediction times, against ReservoirPy and echostatenetwork."""

import itertools
from functools import partial

import numpy as np
from echostatenetwork import EchoStateNetwork
from reservoirpy.nodes import NVAR, Reservoir, Ridge
from threadpoolctl import threadpool_limits

import parc_dash as parc
from benchmarks.tables import benchmark, format_duration, time_functions
from parc_dash.threads import count_cores

SEEDS = itertools.count(10_000)
PAPER_SETTINGS = parc.preset("paper-cycle").settings.replace(ridge=1e-6, noise=1e-3, washout=100)
SWEEP_PARAMETERS = np.linspace(3.4, 3.8, 64)
STEP_COUNT = 2000


class ParcAdapter:
    """parc-dash."""

    def train(self, recordings, settings):
        """Draw a new network and fit it."""
        self.model = parc.train(recordings, settings.replace(seed=next(SEEDS)))

    def run(self, parameters, steps):
        """Run the closed loop."""
        self.model.predict(parameters, steps)


class ReservoirPyAdapter:
    """ReservoirPy. Its nodes are called directly, which is faster than through a `Model`."""

    def train(self, recordings, settings):
        """Draw a new network and fit it, with ε as one more input."""
        self.reservoir = Reservoir(
            settings.size, lr=settings.leak_rate, sr=settings.spectral_radius,
            rc_connectivity=settings.density, input_connectivity=1, seed=next(SEEDS),
        )  # fmt: skip
        inputs = [
            np.column_stack([run.values, np.full(len(run), run.parameter)])[:-1]
            for run in recordings
        ]
        states = [self.reservoir.run(series) for series in inputs]
        targets = [run.values[1:] for run in recordings]
        self.readout = Ridge(settings.ridge).fit(states, targets, warmup=settings.washout)
        self.last_input = inputs[-1][-1]

    def run(self, parameters, steps):
        """Run the closed loop for one parameter at a time, since there is no batched form."""
        for parameter in parameters:
            inputs = np.append(self.last_input[:-1], parameter)
            for _ in range(steps):
                inputs[:-1] = self.readout.step(self.reservoir.step(inputs))


class EchoStateNetworkAdapter:
    """echostatenetwork, with its hyperparameter search, plots and test split disabled."""

    def train(self, recordings, settings):
        """Draw a new network and fit it."""
        series = np.array([run.values for run in recordings])
        self.last_input = series[0, -1][:, None]
        self.network = EchoStateNetwork(
            self.last_input, N_units=settings.size, connect=settings.density * (settings.size - 1),
            rho=settings.spectral_radius, leak_rate=settings.leak_rate, tikh=settings.ridge,
            sigma_in=1.0, upsample=1, N_wash=settings.washout, t_train=len(recordings[0]) - 2,
            t_val=1, hyperparameters_to_optimize=[], verbose=False,
            input_parameters=np.array([[run.parameter for run in recordings]]),
            optimize_parameter_normalization=False,
        )  # fmt: skip
        self.network.train(series, add_noise=False, plot_training=False, seed=next(SEEDS))

    def run(self, parameters, steps):
        """Run the closed loop for all `parameters` in one batch."""
        inputs = np.vstack([self.last_input.repeat(len(parameters), axis=1), parameters])
        states = np.zeros((self.network.N_units, len(parameters)))
        for _ in range(steps):
            inputs[:-1], states = self.network.step(inputs, states)


class NvarAdapter:
    """ReservoirPy's NVAR. With ε and a constant as inputs, it has all of parc-dash's monomials."""

    def train(self, recordings, settings):
        """Fit the increment to the next sample."""
        self.features = NVAR(delay=1, order=settings.degree)
        inputs = [
            np.column_stack([run.values, run.parameters, np.ones(len(run))])[:-1]
            for run in recordings
        ]
        states = [self.features.run(series) for series in inputs]
        increments = [np.diff(run.values, axis=0) for run in recordings]
        self.readout = Ridge(settings.ridge).fit(states, increments)
        self.last_input = inputs[-1][-1]

    def run(self, parameters, steps):
        """Run the closed loop."""
        for parameter in parameters:
            inputs = np.append(self.last_input[:-2], [parameter, 1])
            for _ in range(steps):
                inputs[:-2] += self.readout.step(self.features.step(inputs))


def _time_training(adapters, recordings, settings, repeats):
    calls = (partial(adapter.train, recordings, settings) for adapter in adapters)
    return time_functions(*calls, repeats=repeats)


def _time_prediction(adapters, parameters, steps, repeats):
    calls = (partial(adapter.run, parameters, steps) for adapter in adapters)
    return time_functions(*calls, repeats=repeats)


def _time_libraries(recordings, settings, repeats):
    """Return times of shape (3, 3): training, one run and a sweep, by library.

    Each is the minimum over one BLAS thread and one per core. ReservoirPy's sweep time is
    extrapolated from its single run.
    """
    steps = STEP_COUNT if settings.size**2 * settings.density < 2e5 else STEP_COUNT // 10
    times = []
    for thread_count in (1, count_cores()):
        with threadpool_limits(thread_count):
            adapters = ParcAdapter(), ReservoirPyAdapter(), EchoStateNetworkAdapter()
            training = _time_training(adapters, recordings, settings, repeats)
            single_run = _time_prediction(adapters, [3.7], steps, repeats)
            sweep = _time_prediction(adapters[::2], SWEEP_PARAMETERS, steps // 4, repeats)
        sweep.insert(1, single_run[1] * len(SWEEP_PARAMETERS) / 4)
        times.append([training, single_run, sweep])
    return np.min(times, axis=0)


def _format_speedup(times):
    return f"{min(times[1:]) / times[0]:.2f}×"


@benchmark("peers")
def time_paper_settings():
    """Compare the libraries at the paper's settings."""
    recordings = parc.simulate("stuart-landau", [3.65, 3.70, 3.75])
    yield "Work", "m", "parc-dash", "ReservoirPy", "echostatenetwork", "Faster than the faster peer"
    for size in (100, 300, 1000):
        results = _time_libraries(recordings, PAPER_SETTINGS.replace(size=size), repeats=7)
        for label, times in zip(("Train", "One run", "Sweep"), results, strict=True):
            yield label, size, *map(format_duration, times), _format_speedup(times)


def _make_sinusoids(row_count, variable_count):
    phases = np.arange(row_count // 3)[:, None] * np.linspace(0.1, 0.4, variable_count)
    return [parc.Recording(eps, eps * np.sin(phases)) for eps in (0.2, 0.3, 0.4)]


@benchmark("peers_elsewhere")
def time_other_settings():
    """Compare the libraries at other settings and data sizes."""
    paper_recordings = parc.simulate("stuart-landau", [3.65, 3.70, 3.75])
    cases = {
        "m = 30, σ = 0.2": (paper_recordings, {"size": 30, "density": 0.2}),
        "m = 2,000": (paper_recordings, {"size": 2000}),
        "σ = 1": (paper_recordings, {"density": 1}),
        "ρ = 1.5": (paper_recordings, {"spectral_radius": 1.5}),
        "ρ = 5, which never forgets": (paper_recordings, {"spectral_radius": 5}),
        "α = 0.1": (paper_recordings, {"leak_rate": 0.1}),
        "1 variable": (_make_sinusoids(6000, 1), {}),
        "20 variables": (_make_sinusoids(6000, 20), {}),
        "1,000 rows": (_make_sinusoids(1000, 4), {}),
        "100,000 rows": (_make_sinusoids(100_000, 4), {}),
    }
    yield "Change from m = 300 above", "Train", "One run", "Sweep"
    for label, (recordings, changes) in cases.items():
        is_large = changes.get("size", 0) > 1000 or len(recordings[0]) > 10_000
        results = _time_libraries(
            recordings, PAPER_SETTINGS.replace(**changes), 2 if is_large else 5
        )
        yield label, *map(_format_speedup, results)


@benchmark("next_generation")
def time_next_generation():
    """Compare the next-generation reservoir with NVAR on the same features."""
    recordings, adapters = parc.preset("cycle").recordings(), (ParcAdapter(), NvarAdapter())
    yield "Work", "Degree", "Features", "parc-dash", "ReservoirPy", "Faster"
    for degree in (2, 3, 5):
        settings = parc.NextGeneration(degree=degree, parameter_degree=degree, noise=0, ridge=1e-6)
        training = _time_training(adapters, recordings, settings, repeats=7)
        single_run = _time_prediction(adapters, [3.7], STEP_COUNT, repeats=7)
        feature_count = adapters[0].model.size
        for label, times in (("Train", training), ("One run", single_run)):
            yield label, degree, feature_count, *map(format_duration, times), _format_speedup(times)
