"""Each preset's settings for the next-generation reservoir and the delay line.

They are the best of a small grid on that preset's own recordings, with seeds from 1000 up.
"""
# MERGED DOCSTRING: Ready-made experiments: a system, how it is recorded, and the reservoir that learns it.
# MERGED DOCSTRING: The `paper-` presets use every setting that Sisodia and Jalan state. What they leave open (the
# MERGED DOCSTRING: length and kind of the recordings, β, and for Van der Pol all but m) is our choice. The other
# MERGED DOCSTRING: presets' settings were tuned on these same systems, with seeds from 1000 up.

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from parc_dash.datasets.simulation import simulate, simulate_cached
from parc_dash.display import render_html
from parc_dash.exceptions import ParcError
from parc_dash.inference.outcomes import KIND_NAMES, Transition
from parc_dash.models.base import ModelConfig
from parc_dash.models.delay_line import DelayLine
from parc_dash.models.echo_state.reservoir import Hyperparameters
from parc_dash.models.next_generation import NextGeneration
from parc_dash.models.registry import get_default_settings
from parc_dash.recording import Recording
from parc_dash.systems.building import bind_second_parameter
from parc_dash.systems.built_in import KNOWN_TRANSITIONS, KnownTransition, get_system
from parc_dash.systems.system import System

_NEXT_GENERATION = NextGeneration(degree=5, parameter_degree=1, ridge=1e-10, noise=0)
_QUADRATIC_NEXT_GENERATION = _NEXT_GENERATION.replace(degree=6, parameter_degree=2, ridge=1e-6)
_DELAY_LINE = DelayLine(
    feedback=0.01, separation=1, input_scale=0.05, parameter_gain=0.15, ridge=1e-10, noise=0,
    washout=10,
)  # fmt: skip
_CHAOS_DELAY_LINE = _DELAY_LINE.replace(
    separation=0.2, input_scale=0.3, parameter_gain=0.05, ridge=1e-9
)

_ALTERNATIVE_SETTINGS: dict[str, tuple[ModelConfig, ...]] = {
    "paper-cycle": (_NEXT_GENERATION, _DELAY_LINE),
    "paper-torus": (
        _NEXT_GENERATION.replace(degree=3, noise=3e-4),
        _DELAY_LINE.replace(input_scale=0.1, noise=3e-4),
    ),
    "paper-vanderpol": (_NEXT_GENERATION, _DELAY_LINE.replace(input_scale=0.1)),
    "paper-small": (_NEXT_GENERATION.replace(degree=3), _DELAY_LINE.replace(size=50)),
    "cycle": (_NEXT_GENERATION.replace(degree=6), _DELAY_LINE),
    "torus": (_NEXT_GENERATION, _DELAY_LINE.replace(input_scale=0.1)),
    "vanderpol": (_QUADRATIC_NEXT_GENERATION, _DELAY_LINE),
    "logistic": (
        _NEXT_GENERATION.replace(degree=3),
        _DELAY_LINE.replace(size=100, separation=0.2, input_scale=0.3, bias_scale=2),
    ),
    "rossler": (
        _QUADRATIC_NEXT_GENERATION,
        _DELAY_LINE.replace(input_scale=0.2, parameter_gain=0.03),
    ),
    "lorenz": (_NEXT_GENERATION.replace(ridge=1e-8), _CHAOS_DELAY_LINE),
    "ikeda": (
        _NEXT_GENERATION.replace(degree=12, ridge=1e-6),
        _CHAOS_DELAY_LINE.replace(size=400, input_scale=1.5, bias_scale=2),
    ),
    "food-chain": (_NEXT_GENERATION.replace(ridge=1e-8), _CHAOS_DELAY_LINE),
}


def _get_generic_settings(variables: int) -> tuple[ModelConfig, ...]:
    """Return settings to start from for clean, kicked recordings of any other system."""
    degree = 5 if variables <= 4 else 3 if variables <= 9 else 2
    features = _NEXT_GENERATION.replace(degree=degree, parameter_degree=2, ridge=1e-7)
    return features, _DELAY_LINE.replace(input_scale=0.1)


@dataclass(frozen=True)
class Preset:
    """One experiment."""

    name: str
    title: str
    system: System
    known: tuple[KnownTransition, ...]
    """The true transitions; with two parameters, at the middle training value of the second."""
    training_values: tuple[float, ...]
    bounds: tuple[float, float]
    """The range of ε to explore."""
    initial_parameter: float
    """The value of ε to show first."""
    settings: Hyperparameters
    steps: int = 2000
    runs: int = 1
    kick: float | tuple[float, ...] = 0.0
    is_chaotic: bool = False
    """Whether the recordings are, so that what lies ahead may be a crisis."""

    def _repr_html_(self) -> str:
        rows = [[KIND_NAMES[k.kind], f"{k.parameter:.10g}", k.source] for k in self.known]
        header = ["True transition", self.system.labels.parameter, "Source"]
        return render_html(
            self.title, [header, *rows], [self.describe_recordings(self.training_values)]
        )

    def describe_recordings(self, training: Sequence[float]) -> str:
        """Say how the training data are made."""
        runs = f"{self.runs:,} runs" if self.runs > 1 else "one run"
        kicks = ", ".join(f"{each:g}" for each in np.ravel(self.kick))
        start = f"after a random kick of up to {kicks}" if self.kick else "on the settled motion"
        values = ", ".join(f"{each:.10g}" for each in training)
        if seconds := self.system.definition.second_train:
            values += f" with {self.system.labels.second} = {', '.join(f'{v:g}' for v in seconds)}"
        return (
            f"Training data: at each of {values}, {runs} of {self.steps:,} samples, "
            f"{self.system.dt:g} apart, {start}."
        )

    def settings_for(self, kind: str) -> ModelConfig:
        """Return its settings for a kind of reservoir."""
        others = _ALTERNATIVE_SETTINGS.get(self.name) or _get_generic_settings(
            len(self.system.variables)
        )
        own: dict[str, ModelConfig] = {each.kind.name: each for each in (self.settings, *others)}
        return own.get(kind) or get_default_settings(kind)

    def recordings(self, training: tuple[float, ...] | None = None) -> tuple[Recording, ...]:
        """Simulate the training data, at the preset's own values of ε unless others are given."""
        values, seconds = training or self.training_values, self.system.definition.second_train
        points = tuple(product(values, seconds)) if seconds else values
        return simulate_cached(self.system, points, self.steps, self.runs, self.kick)

    def bind_second_parameter(self, second: float) -> Preset:
        """Return an experiment of two parameters as one of the first."""
        seconds = self.system.definition.second_train or (second,)
        known = self.known if second == seconds[len(seconds) // 2] else ()
        return replace(self, system=bind_second_parameter(self.system, second), known=known)

    def simulate_validation_runs(self, training: Sequence[float]) -> list[Recording]:
        """Simulate a few runs midway between the outer training values, to score settings by."""
        values = sorted({(training[0] + training[1]) / 2, (training[-2] + training[-1]) / 2})
        return simulate(
            self.system, values, self.steps, runs=min(self.runs, 12), kick=self.kick, seed=1
        )

    def match_known_transition(self, transition: Transition) -> KnownTransition | None:
        """Return the true transition that a predicted one is an estimate of, if there is one."""
        alike = [each for each in self.known if each.kind == transition.kind]
        return min(
            alike,
            key=lambda each: (
                abs(each.parameter - transition.parameter),
                abs((each.frequency or 0) - (transition.frequency or 0)),
            ),
            default=None,
        )


def _get_built_in(name: str) -> tuple[System, tuple[KnownTransition, ...]]:
    return get_system(name), KNOWN_TRANSITIONS[name]


_PAPER = Hyperparameters(
    parameter_gain=0.52, input_scale=2, parameter_offset=0, bias_scale=0, standardise=False,
    noise=0, ridge=1e-8, washout=20,
)  # fmt: skip
# A nearly linear reservoir with a bias vector, ε centred on its training values and little ridge.
_TUNED = _PAPER.replace(spectral_radius=0.02, bias_scale=1, ridge=2e-10, washout=10)

_CYCLE = Preset(
    "paper-cycle",
    "Limit cycle: the paper's settings",
    *_get_built_in("stuart-landau"),
    (3.65, 3.70, 3.75),
    (3.4, 3.8),
    3.64,
    _PAPER,
    steps=500,
    runs=4,
    kick=0.1,
)
_TORUS = Preset(
    "paper-torus",
    "Torus: the paper's settings",
    *_get_built_in("stuart-landau"),
    (0.85, 0.90, 0.95),
    (0.8, 1.1),
    0.98,
    _PAPER.replace(density=0.01, ridge=1e-6),
)
_VAN_DER_POL = Preset(
    "paper-vanderpol",
    "Van der Pol: the paper's m = 600",
    *_get_built_in("van-der-pol"),
    (0.55, 0.60, 0.65),
    (0.5, 0.85),
    0.68,
    _PAPER.replace(size=600, input_scale=0.5),
    steps=400,
    runs=5,
    kick=0.3,
)

_ONE_PARAMETER_LIST = [
    _CYCLE,
    _TORUS,
    _VAN_DER_POL,
    replace(
        _CYCLE,
        name="paper-small",
        title="Limit cycle: the paper's small reservoir",
        settings=_PAPER.replace(size=50),
    ),
    replace(
        _CYCLE,
        name="cycle",
        title="Limit cycle: our settings",
        steps=200,
        runs=10,
        kick=0.2,
        settings=_TUNED.replace(
            input_scale=0.4, parameter_gain=0.2, parameter_offset=3.7, bias_scale=0.8, ridge=1e-10
        ),
    ),
    replace(
        _TORUS,
        name="torus",
        title="Torus: our settings",
        steps=200,
        runs=10,
        kick=0.05,
        settings=_TUNED.replace(
            input_scale=0.4, parameter_gain=0.25, parameter_offset=0.9, bias_scale=0.7
        ),
    ),
    replace(
        _VAN_DER_POL,
        name="vanderpol",
        title="Van der Pol: our settings",
        steps=200,
        runs=10,
        kick=0.4,
        settings=_TUNED.replace(
            input_scale=0.2, parameter_gain=0.3, parameter_offset=0.6, ridge=5e-10
        ),
    ),
    Preset(
        "logistic",
        "Logistic map: flip",
        *_get_built_in("logistic"),
        (2.7, 2.8, 2.9),
        (2.6, 3.2),
        3.05,
        _TUNED.replace(
            size=100,
            spectral_radius=0.001,
            density=0.05,
            input_scale=2,
            parameter_gain=0.05,
            parameter_offset=2.8,
            bias_scale=2,
            ridge=2e-11,
            washout=3,
        ),
        steps=8,
        runs=100,
        kick=0.15,
    ),
    Preset(
        "rossler",
        "Rössler: period doubling",
        *_get_built_in("rossler"),
        (2.4, 2.5, 2.6),
        (2.3, 3.2),
        3.0,
        _TUNED.replace(
            size=200, input_scale=0.3, parameter_gain=0.1, parameter_offset=2.5, standardise=True
        ),
        steps=200,
        runs=10,
        kick=0.3,
    ),
    Preset(
        "lorenz",
        "Lorenz: chaos ends in a crisis",
        *_get_built_in("lorenz"),
        (24.56, 26.06, 27.56, 29.06),
        (22, 29.06),
        28,
        _TUNED.replace(
            input_scale=0.3, parameter_gain=0.1, parameter_offset=26.8, standardise=True, ridge=1e-9
        ),
        steps=5000,
        is_chaotic=True,
    ),
    Preset(
        "ikeda",
        "Ikeda map: crisis",
        *_get_built_in("ikeda"),
        (0.91, 0.94, 0.97),
        (0.91, 1.05),
        0.99,
        _TUNED.replace(
            size=400,
            spectral_radius=0.001,
            density=0.01,
            input_scale=1.5,
            parameter_gain=0.1,
            parameter_offset=0.94,
            bias_scale=2,
            standardise=True,
            ridge=2e-9,
        ),
        steps=8,
        runs=1500,
        kick=0.1,
        is_chaotic=True,
    ),
    Preset(
        "food-chain",
        "Food chain: collapse",
        *_get_built_in("food-chain"),
        (0.97, 0.98, 0.99),
        (0.97, 1.02),
        0.997,
        _TUNED.replace(
            input_scale=0.5, parameter_gain=2, parameter_offset=0.98, standardise=True, ridge=1e-9
        ),
        steps=4000,
        is_chaotic=True,
    ),
    Preset(
        "power-system",
        "Power system: voltage collapse",
        *_get_built_in("power-system"),
        (2.98968, 2.98973, 2.98978),
        (2.98968, 2.9899),
        2.9898,
        _TUNED.replace(
            spectral_radius=1e-4,
            input_scale=0.2,
            parameter_gain=0.02,
            parameter_offset=None,
            standardise=True,
            ridge=1e-9,
            washout=1,
        ),
        steps=3000,
        is_chaotic=True,
    ),
]
PRESETS = {preset.name: preset for preset in _ONE_PARAMETER_LIST}
"""Those of one parameter."""
_DETUNING = Preset(
    "detuning",
    "Two parameters: coupling and detuning",
    *_get_built_in("detuning"),
    (3.95, 4.05, 4.15),
    (3.2, 4.3),
    3.7,
    Hyperparameters(spectral_radius=0.02, parameter_gain=0.1, ridge=1e-10, noise=0, washout=10),
    steps=150,
    runs=4,
    kick=0.3,
)
ALL_PRESETS = {**PRESETS, _DETUNING.name: _DETUNING}


def get_preset(name: str) -> Preset:
    """Return the preset of that name."""
    if name not in ALL_PRESETS:
        raise ParcError(f"There is no preset {name!r}; choose from {', '.join(ALL_PRESETS)}.")
    return ALL_PRESETS[name]
