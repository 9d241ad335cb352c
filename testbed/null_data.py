"""Negative controls: data that change with ε or with time, but have no bifurcation."""

import numpy as np
from scipy import signal

import parc_dash as parc

NULL_BOUNDS = (-1, 7)
"""The search range for `make_null_recordings`."""
_PARAMETERS, _LENGTH = (1, 2, 3, 4), 1500


def make_null_recordings(index):
    """Return the class name and the recordings of a data set. `index` sets the class and seed."""
    rng, t = np.random.default_rng([11, index]), np.arange(_LENGTH)
    frequency, noise = rng.uniform(0.15, 0.5), rng.choice([0, 0.02, 0.05, 0.1])
    pole, curvature = rng.uniform(0.5, 0.95), rng.uniform(0.2, 1.2)

    def draw_ar(*poles, length=_LENGTH):
        """Return an autoregressive process of unit variance."""
        denominator = np.poly(poles).real
        series = signal.lfilter([1], denominator, rng.normal(size=length + 200))[200:]
        return series / np.sqrt(np.square(signal.lfilter([1], denominator, t == 0)).sum())

    def draw_resonance(frequency=frequency):
        return draw_ar(*0.95 * np.exp([1j * frequency, -1j * frequency]))

    def draw_ring_downs(frequency=frequency, decay_rate=0.03):
        phases = rng.uniform(0, 7, (8, 1))
        return np.exp(-decay_rate * t[:150]) * np.sin(frequency * t[:150] + phases)

    def draw_cycle(amplitude, frequency):
        phase = frequency * t + rng.uniform(0, 7)
        return amplitude * (np.sin(phase) + 0.2 * np.sin(2 * phase))

    def add_spikes(series):
        return series + 30 * rng.normal(size=series.shape) * (rng.random(series.shape) < 1e-3)

    def add_hum(series):
        phases = rng.uniform(0, 7, (*series.shape[:-1], 1))
        return series + 0.5 * series.std() * np.sin(1.3 * t[: series.shape[-1]] + phases)

    generators = {
        "white noise": lambda _: rng.normal(size=_LENGTH),
        "mean that curves": lambda eps: draw_ar(pole) + np.exp(curvature * eps),
        "mean that steepens like a fold": lambda eps: draw_ar(pole) - 9 * np.sqrt(5 - eps),
        "ring-down about a moving mean": lambda eps: draw_ring_downs() + curvature * eps**2 / 4,
        "louder red noise": lambda eps: draw_ar(pole) / (5 - eps),
        "louder resonance": lambda eps: draw_resonance() / np.sqrt(5.5 - eps),
        "harder kicks": lambda eps: draw_ring_downs() * eps,
        "resonance that changes pitch": lambda eps: draw_resonance(frequency * (1 + 0.1 * eps)),
        "ring-down that changes pitch": lambda eps: draw_ring_downs(frequency * (1 - 0.05 * eps)),
        "oscillation that changes pitch": lambda eps: draw_cycle(1, frequency * (1 + 0.05 * eps)),
        "oscillation that grows a little": lambda eps: draw_cycle(1 + 0.03 * eps, frequency),
        "ring-down that slows a little": lambda eps: draw_ring_downs(decay_rate=0.04 - 0.002 * eps),
        "spikes in red noise": lambda _: add_spikes(draw_ar(pole)),
        "spikes in ring-downs": lambda _: add_spikes(draw_ring_downs()),
        "hum in red noise": lambda _: add_hum(draw_ar(pole)),
        "hum in ring-downs": lambda _: add_hum(draw_ring_downs()),
        "steady drift": lambda eps: draw_ar(pole) + curvature * (eps + t / _LENGTH) ** 2,
        "wandering baseline": lambda _: draw_resonance() + 0.03 * rng.normal(size=_LENGTH).cumsum(),
        "ramp with a mean that curves": None,
        "ramp with louder noise": None,
    }
    name = list(generators)[index % len(generators)]
    if generate := generators[name]:
        runs = [(eps, values) for eps in _PARAMETERS for values in np.atleast_2d(generate(eps))]
    else:
        ramp = np.linspace(1, 4, 4 * _LENGTH)
        series = draw_ar(pole, length=len(ramp))
        values = series + np.exp(curvature * ramp) if "mean" in name else series / (5 - ramp)
        runs = [(ramp, values)]
    noise_scale = noise * np.median([np.std(values) for _, values in runs])
    return name, [
        parc.Recording(eps, values + rng.normal(0, noise_scale, len(values)))
        for eps, values in runs
    ]


def make_null_series(index, length):
    """Return the class name and the values of one series. `index` sets the class and seed."""
    rng, t = np.random.default_rng([23, index, length]), np.linspace(0, 1, length)

    def draw_ar(radius, noise_scale=1.0, angle=0.0):
        """Return an autoregressive process with poles at `radius · exp(±i · angle)`."""
        poles = radius * np.exp(1j * angle * np.array([1, -1])) if angle else [radius]
        forcing = rng.standard_normal(length + 500) * np.pad(noise_scale + 0 * t, (500, 0), "edge")
        values = signal.lfilter([1], np.poly(poles).real, forcing)[500:]
        return values / values[: length // 2].std()

    def draw_level_shifts():
        times, sizes = rng.uniform(0.1, 0.95, 3), rng.uniform(1, 6, 3)
        count = rng.integers(1, 4)
        return ((t[:, None] > times) * sizes * rng.choice([-1, 1], 3))[:, :count].sum(axis=1)

    def draw_seasonality():
        phase = 2 * np.pi * np.arange(length) / rng.choice([7, 12, 24, 52.18]) + rng.random()
        return rng.uniform(1, 8) * (np.sin(phase) + rng.uniform(0, 0.4) * np.sin(2 * phase + 1))

    def draw_spikes():
        return rng.normal(0, 10, length) * (rng.random(length) < 0.02 * (1 - t))

    pole, trend, growth = rng.uniform(-0.2, 0.85), rng.uniform(2, 30), rng.uniform(1, 4)
    generators = {
        "mean that curves": lambda: draw_ar(pole) + trend * t ** rng.uniform(2, 6),
        "mean that steepens like a fold": lambda: draw_ar(pole) - trend * np.sqrt(1.03 - t),
        "mean that wanders": lambda: draw_ar(pole) + trend / 4 * np.sin(rng.uniform(4, 20) * t + 1),
        "growing noise": lambda: draw_ar(pole, 1 + growth * t ** rng.uniform(1, 3)),
        "growing noise in a resonance": lambda: draw_ar(0.85, 1 + growth * t, rng.uniform(0.3, 2)),
        "growing noise above a sensor's": lambda: draw_ar(0.8, 1 + growth * t) + draw_ar(0) / 2,
        "seasons": lambda: draw_ar(pole) + draw_seasonality() + trend * t / 5,
        "seasons that grow": lambda: draw_ar(pole) + draw_seasonality() * (1 + t),
        "level shifts": lambda: draw_ar(pole) + draw_level_shifts(),
        "red noise": lambda: draw_ar(rng.uniform(0.85, 0.99)),
        "random walk": lambda: draw_ar(0).cumsum(),
        "spikes": lambda: draw_ar(pole) + draw_spikes(),
        "heavy tails": lambda: signal.lfilter([1], [1, -pole], rng.standard_t(3, length)),
    }
    name = list(generators)[index % len(generators)]
    return name, generators[name]()
