"""An example of a file to forecast from."""
# MERGED DOCSTRING: Two pastures whose swings grow alike, of which only one is about to collapse.

from collections.abc import Sequence

import numpy as np

from parc_dash.arrays import Array
from parc_dash.datasets.simulation import simulate
from parc_dash.io.timeline import Timeline
from parc_dash.recording import Labels, Recording


def make_sample_csv() -> str:
    """Return two variables of the Stuart-Landau pair, with 1% noise, as one long table."""
    random, lines = np.random.default_rng(0), ["parameter,run,time,x1,x2"]
    recordings = simulate("stuart-landau", [3.65, 3.68, 3.71, 3.74], 600, runs=3, kick=0.1)
    for index, each in enumerate(recordings):
        noisy = each.values[:, ::2] + random.normal(0, 0.001, (len(each), 2))
        for step, (x1, x2) in enumerate(noisy):
            lines.append(f"{each.parameter},{index % 3 + 1},{step * each.dt:.2f},{x1:.5f},{x2:.5f}")
    return "\n".join(lines) + "\n"


def format_recordings_csv(recordings: Sequence[Recording]) -> str:
    """Return recordings as one table, with nothing in its titles that names the system."""
    names = [f"x{number}" for number in range(1, recordings[0].values.shape[1] + 1)]
    rows = (
        f"{each.parameter!r},{run},{step * each.dt:.10g},{','.join(map(repr, values))}"
        for run, each in enumerate(recordings, start=1)
        for step, values in enumerate(each.values.tolist())
    )
    return "\n".join([",".join(["parameter", "run", "time", *names]), *rows, ""])


PASTURE_WEEKS = 2000
_GRAZING_RANGE = 0.15, 0.25
"""At the start and at the end. May's model of grazing has its fold at 0.2604."""
_NOISE_SCALE, _NOISE_GROWTH_FACTOR = 0.006, 2.6
"""The size of a week's disturbance, and the factor by which it grows in the stormy pasture."""


def simulate_pasture(*, is_grazed: bool) -> Timeline:
    """Return weekly grass cover, under more and more grazing or else in ever rougher weather."""
    return Timeline.from_samples(
        _simulate_grass_cover(is_grazed), 1, labels=Labels(("grass",), ("%",), time_unit="weeks")
    )


def make_pasture_csv() -> str:
    """Return the grazed pasture as a survey would have it: with dates, seasons and missed weeks."""
    weeks = np.arange(PASTURE_WEEKS)
    cover = _simulate_grass_cover(grazed=True) + 3 * np.sin(2 * np.pi * 7 * weeks / 365.25)
    dates = np.datetime64("1985-01-07") + np.timedelta64(7, "D") * weeks
    made = np.random.default_rng(1).random(PASTURE_WEEKS)
    rows = (f"{dates[week]},{cover[week]:.2f}" for week in weeks[made > 0.03])
    return "\n".join(["date,grass (%)", *rows, ""])


def _simulate_grass_cover(grazed: bool) -> Array:
    shares, random = np.linspace(0, 1, PASTURE_WEEKS), np.random.default_rng(0)
    grazing = np.interp(shares * grazed, [0, 1], _GRAZING_RANGE)
    kicks = random.normal(
        0, _NOISE_SCALE * np.interp(shares * (not grazed), [0, 1], [1, _NOISE_GROWTH_FACTOR])
    )
    grass, values = 0.82, []
    for pressure, kick in zip(grazing.tolist(), kicks.tolist(), strict=True):
        grass += 0.8 * grass * (1 - grass - pressure * grass / (0.01 + grass**2)) + kick
        values.append(100 * grass)
    return np.array(values)
