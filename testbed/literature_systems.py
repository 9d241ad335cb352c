"""Systems from the literature that have no other part in this project.

The equations are the usual textbook forms, some with constants of our choosing, and every critical
value is computed from them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, sin, tanh


class SystemSpec(NamedTuple):
    """A system, and the parameter interval that contains its bifurcation."""

    name: str
    rule: Callable
    start: tuple
    stable_parameter: float
    """A value of ε at which the state of interest is stable."""
    unstable_parameter: float
    """A value of ε past the bifurcation."""
    spacing: float
    """The difference between consecutive recorded values of ε."""
    kick: tuple
    """The maximum perturbation of each variable."""
    is_flow: bool = True
    critical_value: float | None = None
    """The analytic value for a branch point. Other kinds are located by continuation."""


def _evaluate_gray_scott(u, v, k):
    return -u * v * v + 0.04 * (1 - u), u * v * v - (0.04 + k) * v


def _evaluate_holling_tanner(x, y, s):
    return x * (1 - x) - x * y / (x + 0.1), s * y * (1 - y / x)


def _evaluate_wilson_cowan(e, i, p):
    return -e + 1 / (1 + exp(-(10 * e - 10 * i + p))), -i + 1 / (1 + exp(-(10 * e + 2 * i - 4)))


def _evaluate_morris_lecar(v, w, current):
    m_infinity, w_infinity = (1 + tanh((v + 1.2) / 18)) / 2, (1 + tanh((v - 2) / 30)) / 2
    ionic_current = 2 * (v + 60) + 8 * w * (v + 84) + 4.4 * m_infinity * (v - 120)
    return (current - ionic_current) / 20, 0.04 * (w_infinity - w) * np.cosh((v - 2) / 60)


def _evaluate_repressilator(x, y, z, a):
    return a / (1 + z**3) - x, a / (1 + x**3) - y, a / (1 + y**3) - z


def _evaluate_gierer_meinhardt(a, h, b):
    return 0.1 - b * a + a * a / h, a * a - h


def _evaluate_greitzer(flow, rise, throttle):
    return 0.3 + 0.18 * (1 + 1.5 * (4 * flow - 1) - 0.5 * (4 * flow - 1) ** 3) - rise, (
        flow - throttle * rise**0.5
    )


def _evaluate_watt(angle, rate, speed, friction):
    lift = speed**2 * sin(angle) * cos(angle) - sin(angle)
    return rate, lift - friction * rate, 0.4 * (cos(angle) - 0.5)


def _evaluate_degn_harrison(x, y, b):
    uptake = x * y / (1 + 0.5 * x * x)
    return b - x - uptake, 11 - uptake


def _evaluate_stirred_tank(x, y, damkoehler):
    reaction = damkoehler * (1 - x) * exp(y)
    return -x + reaction, -4 * y + 14 * reaction


def _evaluate_saltzman_maasch(x, y, z, r):
    return -x - y, -z + r * y - 0.8 * z * z - z * z * y, -1.2 * (x + z)


def _evaluate_galloping(x, v, wind):
    return v, -x + 0.2 * (wind - 1) * v - 0.2 * v**3 / wind


def _evaluate_beddington(n, p, k):
    return n * exp(0.8 * (1 - n / k) - p), n * (1 - exp(-p))


def _evaluate_chialvo(x, y, k):
    return x * x * exp(y - x) + k, 0.89 * y - 0.6 * x + 0.28


def _evaluate_budyko(t, q):
    return (q * (0.5 + 0.2 * tanh((t - 265) / 15)) - 0.61 * 5.67e-8 * t**4,)


def _evaluate_chua(x, y, z, alpha):
    return alpha * (y - x**3 / 16 + x / 6), x - y + z, -14 * y


def _evaluate_colpitts(x, y, z, gain):
    return gain / 0.7 * (1 - exp(-y) + z), gain / 0.7 * z, -0.35 / gain * (x + y) - z / 1.4


def _evaluate_halvorsen(x, y, z, a):
    return tuple(-a * u - 4 * v - 4 * w - v * v for u, v, w in ((x, y, z), (y, z, x), (z, x, y)))


def _evaluate_anishchenko(x, y, z, m):
    return m * x + y - x * z, -x, 0.3 * (x * x * (1 + tanh(8 * x)) / 2 - z)


def _make_forced_oscillator(force, frequency):
    """Return an oscillator whose last two variables are the cosine and sine of its drive."""

    def evaluate(x, v, c, s, eps):
        radial_rate = 1 - c * c - s * s
        return (
            v,
            force(x, v, c, eps),
            radial_rate * c - frequency * s,
            radial_rate * s + frequency * c,
        )

    return evaluate


# fmt: off
SYSTEM_GROUPS = {
    "neimark-sacker": [
        SystemSpec(
            "Gray-Scott", _evaluate_gray_scott,
            (0.4, 0.25), 0.05, 0.0599, 0.0005, (0.03, 0.02),
        ),
        SystemSpec(
            "Holling-Tanner", _evaluate_holling_tanner,
            (0.3, 0.3), 0.5, 0.1, 0.015, (0.06, 0.04),
        ),
        SystemSpec("Wilson-Cowan", _evaluate_wilson_cowan, (0.1, 0), -4, 0, 0.08, (0.06, 0.04)),
        SystemSpec("Morris-Lecar", _evaluate_morris_lecar, (-40, 0.05), 60, 110, 2, (2, 0.015)),
        SystemSpec(
            "Repressilator", _evaluate_repressilator,
            (1, 1.1, 1.2), 2, 5, 0.2, (0.3, 0.3, 0.3),
        ),
        SystemSpec(
            "Gierer-Meinhardt", _evaluate_gierer_meinhardt,
            (1, 1), 0.8, 1.5, 0.04, (0.15, 0.15),
        ),
        SystemSpec(
            "Greitzer's compressor", _evaluate_greitzer,
            (0.5, 0.6), 0.7, 0.5, 0.005, (0.04, 0.04),
        ),
        SystemSpec("Watt's governor", _evaluate_watt, (1, 0, 1.4), 1, 0.1, 0.04, (0.15, 0.15, 0.1)),
        SystemSpec("Degn-Harrison", _evaluate_degn_harrison, (12, 70), 23, 15, 0.3, (1.5, 4)),
        SystemSpec("Stirred tank", _evaluate_stirred_tank, (0.9, 3), 0.5, 0.2, 0.012, (0.03, 0.2)),
        SystemSpec(
            "Saltzman-Maasch", _evaluate_saltzman_maasch,
            (0.1, 0, 0), 0.2, 0.9, 0.03, (0.1, 0.1, 0.1),
        ),
        SystemSpec("Galloping prism", _evaluate_galloping, (0.1, 0), 0.5, 1.5, 0.08, (0.5, 0.5)),
        SystemSpec(
            "Beddington's parasitoid", _evaluate_beddington,
            (1.2, 0.3), 2, 5, 0.12, (0.2, 0.1), is_flow=False,
        ),
        SystemSpec(
            "Chialvo map", _evaluate_chialvo,
            (1, -2), 0.005, 0.04, 0.002, (0.01, 0.05), is_flow=False,
        ),
        SystemSpec(
            "Levin-May map", lambda x, y, r: (x * exp(r * (1 - y)), x),
            (1, 1.1), 0.6, 1.3, 0.04, (0.2, 0.2), is_flow=False,
        ),
    ],
    "flip": [
        SystemSpec(
            "Hassell map", lambda x, r: (r * x / (1 + x) ** 5,),
            (0.5,), 5, 20, 0.9, (0.2,), is_flow=False,
        ),
        SystemSpec(
            "Gauss map", lambda x, b: (exp(-4.9 * x * x) + b,),
            (0.7,), 0.7, 0.2, 0.02, (0.12,), is_flow=False,
        ),
        SystemSpec(
            "Cubic map", lambda x, r: (r * x - x**3,),
            (0.7,), 1.5, 2.2, 0.05, (0.2,), is_flow=False,
        ),
        SystemSpec(
            "Holmes map", lambda x, y, d: (y, -0.2 * x + d * y - y**3),
            (0.8, 0.8), 1.9, 2.6, 0.04, (0.15, 0.15), is_flow=False,
        ),
        SystemSpec(
            "Cardiac restitution", lambda a, t: (207 - 136 * exp(-(t - a) / 78),),
            (180,), 320, 150, 8, (15,), is_flow=False,
        ),
        SystemSpec(
            "Bellows map", lambda x, r: (r * x / (1 + x**4),),
            (0.9,), 1.4, 2.6, 0.08, (0.2,), is_flow=False,
        ),
    ],
    "fold": [
        SystemSpec(
            "Cessi's ocean", lambda y, p: (p - y * (1 + 6.2 * (1 - y) ** 2),),
            (0.2,), 1, 1.5, 0.03, (0.08,),
        ),
        SystemSpec(
            "Carpenter's lake", lambda x, a: (a - x + x**8 / (1 + x**8),),
            (0.4,), 0.4, 0.8, 0.02, (0.1,),
        ),
        SystemSpec(
            "Semenov's explosion", lambda t, d: (d * exp(t) - t,),
            (0.3,), 0.2, 0.5, 0.015, (0.35,),
        ),
        SystemSpec(
            "Toggle switch", lambda u, v, a: (a / (1 + v * v) - u, 4 / (1 + u * u) - v),
            (4, 0), 4.5, 2, 0.1, (0.3, 0.3),
        ),
        SystemSpec("Budyko's climate", _evaluate_budyko, (290,), 342, 250, 4, (6,)),
        SystemSpec(
            "Klausmeier's plants", lambda w, n, a: (a - w - w * n * n, w * n * n - 0.45 * n),
            (0.3, 2), 1.3, 0.7, 0.03, (0.1, 0.3),
        ),
    ],
    "period-doubling": [
        SystemSpec(
            "Cubic Chua circuit", _evaluate_chua,
            (1.7, 0.1, -1.7), 7.6, 9, 0.08, (0.15, 0.05, 0.15),
        ),
        SystemSpec(
            "Arneodo", lambda x, y, z, a: (y, z, a * x - 3.5 * y - z - x**3),
            (1.5, 0.1, 0), 2.8, 5, 0.1, (0.2, 0.3, 0.4),
        ),
        SystemSpec(
            "Colpitts oscillator", _evaluate_colpitts,
            (0.1, 0.1, 0), 1.5, 3.2, 0.08, (0.8, 0.5, 0.25),
        ),
        SystemSpec("Halvorsen", _evaluate_halvorsen, (-5, 0, 0), 1.9, 1.3, 0.03, (0.8, 0.8, 0.8)),
        SystemSpec(
            "Anishchenko-Astakhov", _evaluate_anishchenko,
            (1, 0, 0.5), 0.5, 1, 0.03, (0.3, 0.3, 0.1),
        ),
        SystemSpec(
            "WINDMI", lambda x, y, z, b: (y, z, -0.7 * z - y + b - exp(x)),
            (0.5, 0.1, 0), 1.1, 2.2, 0.05, (0.25, 0.25, 0.25),
        ),
    ],
    "transcritical": [
        SystemSpec(
            "SIS epidemic", lambda i, b: (b * i * (1 - i) - i,),
            (0.3,), 1.6, 0.8, 0.06, (0.06,), critical_value=1,
        ),
        SystemSpec(
            "Laser", lambda i, n, p: (i * (n - 1), 3 * (p - n - n * i)),
            (0.3, 1), 1.5, 0.8, 0.04, (0.04, 0.1), critical_value=1,
        ),
        SystemSpec(
            "Chemostat", lambda s, x, d: (d * (1 - s) - x * s / (0.5 + s), x * (s / (0.5 + s) - d)),
            (0.5, 0.5), 0.5, 0.8, 0.02, (0.08, 0.08), critical_value=2 / 3,
        ),
        SystemSpec(
            "Lotka-Volterra competition",
            lambda x, y, a: (x * (1 - x - a * y), y * (1 - y - 0.4 * x)),
            (0.5, 0.8), 0.6, 1.2, 0.04, (0.07, 0.1), critical_value=1,
        ),
    ],
    "pitchfork": [
        SystemSpec(
            "Buckling beam", lambda x, v, load: (v, -v + (load - 1) * x - x**3),
            (0.1, 0), 0.6, 1.3, 0.04, (0.3, 0.2), critical_value=1,
        ),
        SystemSpec(
            "Bead on a hoop", lambda a, spin: (sin(a) * (spin**2 * cos(a) - 1),),
            (0.1,), 0.6, 1.3, 0.04, (0.5,), critical_value=1,
        ),
        SystemSpec(
            "Curie-Weiss magnet", lambda m, t: (tanh(m / t) - m,),
            (0.7,), 0.7, 1.2, 0.04, (0.2,), critical_value=1,
        ),
        SystemSpec(
            "Spin-up of a dynamo", lambda b, w, g: (b * (w - 1), g - w - w * b * b),
            (0.1, 0.5), 0.6, 1.3, 0.05, (0.3, 0.2), critical_value=1,
        ),
    ],
    "forced": [
        SystemSpec(
            "Driven pendulum",
            _make_forced_oscillator(lambda x, v, c, g: -0.5 * v - sin(x) + g * c, 2 / 3),
            (0, 2, 1, 0), 1.05, 1.09, 0.005, (0.1, 0.1, 0, 0),
        ),
        SystemSpec(
            "Two-well Duffing",
            _make_forced_oscillator(lambda x, v, c, f: -0.3 * v + x - x**3 + f * c, 1.2),
            (1, 0, 1, 0), 0.2, 0.3, 0.004, (0.04, 0.04, 0, 0),
        ),
    ],
}
# fmt: on
