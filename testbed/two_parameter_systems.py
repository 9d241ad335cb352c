"""Systems in two parameters, p and q, whose stability boundary has a closed form."""

from collections.abc import Callable
from typing import NamedTuple

import parc_dash as parc


class TwoParameterSystem(NamedTuple):
    """A system, its training grid `first_values` × `second_values`, and its boundary."""

    equations: list
    start: dict
    first_values: list
    second_values: list
    bounds: tuple
    """The range of p to search."""
    compute_critical_value: Callable
    """The critical p as a function of q."""
    simulation_options: dict
    """Keyword arguments for `parc.simulate`."""
    dt: float | None = None

    def build_system(self):
        """Return the `System`, with p as its first parameter and q as its second."""
        start = ", ".join(f"{name} = {value}" for name, value in self.start.items())
        fields = {
            "parameter": '"p"',
            "second": '"q"',
            "equations": self.equations,
            "train": self.first_values,
            "range": list(self.bounds),
            "second_train": self.second_values,
            "second_range": self.second_values[::2],
            "constants": f"{{q = {self.second_values[1]}}}",
            "start": f"{{{start}}}",
        }
        toml_text = "".join(f"{key} = {value}\n" for key, value in fields.items())
        return parc.equations(toml_text, dt=self.dt)


TWO_PARAMETER_SYSTEMS = {
    "Brusselator, Hopf": TwoParameterSystem(
        equations=["x' = q - (p + 1)*x + x^2*y", "y' = p*x - x^2*y"],
        start={"x": 1, "y": 1.5},
        first_values=[1.4, 1.55, 1.7],
        second_values=[0.92, 1, 1.08],
        bounds=(1.3, 2.5),
        compute_critical_value=lambda q: 1 + q**2,
        simulation_options={"steps": 120, "runs": 4, "kick": 0.25},
        dt=0.25,
    ),
    "Hénon, flip": TwoParameterSystem(
        equations=["x[n+1] = 1 - p*x^2 + y", "y[n+1] = q*x"],
        start={"x": 1, "y": 0.3},
        first_values=[0.16, 0.21, 0.26],
        second_values=[0.26, 0.3, 0.34],
        bounds=(0.1, 0.55),
        compute_critical_value=lambda q: 0.75 * (1 - q) ** 2,
        simulation_options={"steps": 20, "runs": 24, "kick": 0.3},
    ),
    "Double well, fold": TwoParameterSystem(
        equations=["x' = p + q*x - x^3"],
        start={"x": -1},
        first_values=[0.08, 0.16, 0.24],
        second_values=[0.9, 1, 1.1],
        bounds=(0, 0.6),
        compute_critical_value=lambda q: 2 * (q / 3) ** 1.5,
        simulation_options={"steps": 40, "runs": 12, "kick": 0.4},
        dt=0.1,
    ),
}
