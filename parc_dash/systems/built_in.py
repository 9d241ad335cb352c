"""Systems that are known by their equations. Those in `library/` are built in."""
# MERGED DOCSTRING: The true transitions of the built-in systems.

from dataclasses import replace
from functools import cache
from math import sqrt, tau
from pathlib import Path
from typing import NamedTuple

from parc_dash.exceptions import ParcError
from parc_dash.systems.building import equations
from parc_dash.systems.system import System

SYSTEM_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("library/*.toml"))}


@cache
def get_system(name: str) -> System:
    """Return the built-in system of that name, ignoring case and hyphens. Its parameter is ε."""
    for known, path in SYSTEM_FILES.items():
        if known.replace("-", "") == name.lower().replace("-", ""):
            system = equations(path)
            return replace(system, labels=replace(system.labels, parameter="ε"))
    raise ParcError(f"There is no system {name!r}; choose from {', '.join(SYSTEM_FILES)}.")


COMPUTED_SOURCE = "computed from the equations"


class KnownTransition(NamedTuple):
    """A transition of a true system."""

    kind: str
    parameter: float
    frequency: float | None
    source: str
    """Where the value comes from."""


KNOWN_TRANSITIONS = {
    # At the origin λ = 1 − ε + 4.5i ± √(ε² − 6.25).
    "stuart-landau": (
        KnownTransition("neimark-sacker", 1.0, (4.5 - sqrt(5.25)) / tau, "exact"),
        KnownTransition("neimark-sacker", 1.0, (4.5 + sqrt(5.25)) / tau, "exact"),
        KnownTransition("neimark-sacker", 3.625, 4.5 / tau, "exact"),
    ),
    # The in-phase mode loses its damping at ε = a/(1 − Q), with ω = √(1 − a²).
    "van-der-pol": (KnownTransition("neimark-sacker", 0.7, sqrt(1 - 0.35**2) / tau, "exact"),),
    # Amplitude death begins at ε = (1 + Δω²/4)/2.
    "detuning": (KnownTransition("neimark-sacker", 3.625, 4.5 / tau, "exact, at Δω = 5"),),
    "logistic": (
        KnownTransition("flip", 3.0, 0.5, "exact"),
        KnownTransition("period-doubling", 1 + sqrt(6), 0.25, "exact"),
        KnownTransition("crisis", 4.0, None, "exact"),
    ),
    "rossler": (KnownTransition("period-doubling", 2.83245, 0.08666, COMPUTED_SOURCE),),
    "lorenz": (
        KnownTransition("crisis", 24.06, None, "published"),
        KnownTransition("neimark-sacker", 470 / 19, sqrt(8 / 3 * (10 + 470 / 19)) / tau, "exact"),
    ),
    "ikeda": (KnownTransition("crisis", 1.0027, None, "published"),),
    "food-chain": (KnownTransition("crisis", 0.99976, None, "published"),),
    "power-system": (KnownTransition("crisis", 2.9898256, None, "published"),),
}
