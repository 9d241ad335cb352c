"""A system that a visitor has typed: its keys in the URL, and the experiment designed for it."""
# MERGED DOCSTRING: Where a page's data come from: a preset, or a visitor's own forecast.

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np

from parc_dash.arrays import Matrix
from parc_dash.config import format_value
from parc_dash.dashboard.number_input import parse_number, parse_number_list
from parc_dash.dashboard.server import cache
from parc_dash.dashboard.server.cache import make_key
from parc_dash.dashboard.server.storage import MODEL_FILE, StoredItem, resolve_item
from parc_dash.datasets.design import design_experiment
from parc_dash.datasets.ground_truth import add_true_bifurcations, add_true_crises
from parc_dash.datasets.presets import Preset
from parc_dash.exceptions import ParcError
from parc_dash.forecasting.preprocessing import select_training_data
from parc_dash.models.base import ModelConfig
from parc_dash.models.model import Model
from parc_dash.models.plane import ParameterLine, PlaneModel, TrainingRegion
from parc_dash.models.registry import get_default_settings
from parc_dash.models.serialization import load, load_with_header
from parc_dash.recording import Labels, Recording
from parc_dash.systems.building import build_system
from parc_dash.systems.built_in import KnownTransition
from parc_dash.systems.definition import SystemDefinition, check_text_length
from parc_dash.systems.system import System

EQUATION_KEYS = (
    "name", "parameter", "equations", "constants", "start", "train", "range", "dt",
    "second", "second_train", "second_range",
)  # fmt: skip
"""Those of a system file, as they are typed in the page's form."""


def parse_definition(query: Mapping[str, str]) -> SystemDefinition:
    """Read the form's fields."""
    keys: dict[str, Any] = {
        key: text for key in EQUATION_KEYS if (text := query.get(key, "").strip())
    }
    check_text_length("".join(keys.values()))
    for key in keys.keys() & {"constants", "start"}:
        # A comma separates only where a name and an equals sign follow it.
        parts = re.split(r"[,;\n]\s*(?=[^\s,;=]+ *=)", keys[key].replace("−", "-").strip(",;"))
        pairs = [part.partition("=") for part in parts]
        keys[key] = {name.strip(): value.strip() for name, _, value in pairs}
        if len(keys[key]) < len(pairs):
            raise ParcError(f"“{key}” gives one name twice.")
        for name, value in keys[key].items():
            # A constant may be a formula, which the equation parser reads.
            if key == "start" or ("," in value and "(" not in value):
                keys[key][name] = parse_number(value, f"“{name[:40]}” in “{key}”")
    for key in keys.keys() & {"train", "range", "second_train", "second_range"}:
        text = keys[key].strip("[]()").replace("to", " ")
        keys[key] = parse_number_list(text, f"A value in “{key}”", allow_single=False)
    if "dt" in keys:
        keys["dt"] = parse_number(keys["dt"], "The time step")
    return SystemDefinition.from_mapping(keys)


def format_definition(definition: SystemDefinition) -> dict[str, str]:
    """Write the form's fields."""

    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} = {text(each)}" for name, each in value.items())
        if isinstance(value, tuple):
            return ("\n" if isinstance(value[0], str) else ", ").join(map(text, value))
        return value if isinstance(value, str) else format_value(value)

    return {key: text(value) for key in EQUATION_KEYS if (value := getattr(definition, key))}


def get_typed_preset(definition: SystemDefinition, *, wait: bool) -> Preset | None:
    """Return the experiment with the truth so far, or None if it must be waited for."""
    key = cache.make_key("experiment", definition.toml_text)
    if not wait and cache.get_value(key) is None:
        return None
    preset = cache.get_or_compute(
        key, lambda: add_true_bifurcations(design_experiment(build_system(definition)))
    )
    known: tuple[KnownTransition, ...] | None = (
        cache.get_value(_make_crises_key(preset)) if preset.is_chaotic else None
    )
    return preset if known is None else replace(preset, known=known)


def find_true_crises(preset: Preset) -> None:
    """Search the equations for crises, which the first picture does not wait for."""
    if cache.get_value(_make_crises_key(preset)) is None:
        cache.set_value(_make_crises_key(preset), add_true_crises(preset).known)


def _make_crises_key(preset: Preset) -> str:
    return cache.make_key("true crises", preset.system.definition.toml_text)


@dataclass(frozen=True)
class PlaneSource:
    """Recordings with two parameters, of which a source shows one value of the second."""

    identity: tuple[object, ...]
    labels: Labels
    points: Matrix
    bounds: tuple[float, float]
    """Of the second parameter."""
    load_recordings: Callable[[], Sequence[Recording]]
    preset: Preset | None = None
    load_model: Callable[[], PlaneModel] | None = None

    @property
    def default_second(self) -> float:
        """The recorded value of the second parameter to start from."""
        values = np.unique(self.points[:, 1])
        return float(values[len(values) // 2])


@dataclass(frozen=True)
class DataSource:
    """Recordings, with the settings and the range of ε to start from."""

    identity: tuple[object, ...]
    """Determines the recordings, for cache keys."""
    title: str
    labels: Labels
    """With a name for every variable."""
    training_values: tuple[float, ...]
    bounds: tuple[float, float]
    default_parameter: float
    default_settings: ModelConfig
    load_recordings: Callable[[], Sequence[Recording]]
    preset: Preset | None = None
    load_model: Callable[[], Model] | None = None
    """Returns the model that was saved with these settings, which is used as it is."""
    stored_model_size: int = 0
    owner: str = ""
    """That of the visitor's item that the recordings are in."""
    plane: PlaneSource | None = None

    def slice_at(self, second: float) -> DataSource:
        """Return the source of a plane at one value of its second parameter."""
        plane = self.plane
        assert plane
        line = ParameterLine(np.array([0, second]), np.array([1.0, 0]), 0)
        return replace(
            self,
            identity=(*plane.identity, second),
            labels=line.restrict_labels(plane.labels),
            load_recordings=lambda: TrainingRegion(
                tuple(plane.load_recordings())
            ).project_recordings(line),
            preset=plane.preset and plane.preset.bind_second_parameter(second),
        )

    def get_default_settings(self, kind: str) -> ModelConfig:
        """Return the settings to start from with a kind of reservoir."""
        if self.preset:
            return self.preset.settings_for(kind)
        return (
            self.default_settings
            if kind == self.default_settings.kind.name
            else get_default_settings(kind)
        )

    def make_key(self, *parts: object) -> str:
        """Return the cache key of something that is computed from the recordings."""
        return make_key(self.identity, *parts, owner=self.owner)

    @property
    def slider_range(self) -> tuple[float, float, float]:
        """That of ε."""
        return compute_slider_range(*self.bounds)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables, with their units."""
        return tuple(map(self.labels.format_variable, range(len(self.labels.variables))))

    @property
    def parameter_error(self) -> float | None:
        """0 for simulated recordings, whose ε is exact. For the user's own it is estimated."""
        return 0 if self.preset else None

    @property
    def system(self) -> System | None:
        """The true system, where it is known."""
        return self.preset.system if self.preset else None

    @property
    def known_transitions(self) -> list[KnownTransition]:
        """The true transitions within the range."""
        low, high = self.bounds
        everywhere = self.preset.known if self.preset else ()
        return [each for each in everywhere if low <= each.parameter <= high]

    @property
    def known_values(self) -> list[float]:
        """Their distinct critical values."""
        return sorted({each.parameter for each in self.known_transitions})

    @property
    def known_crises(self) -> list[float]:
        """The critical values of the crises among them."""
        return [each.parameter for each in self.known_transitions if each.kind == "crisis"]


def compute_slider_range(low: float, high: float) -> tuple[float, float, float]:
    """Return the low end, the high end and the step of a slider: round, and at least 300 steps."""
    digits = -math.floor(math.log10((high - low) / 300))
    return round(low, digits), round(high, digits), round(10.0**-digits, digits)


def build_preset_source(preset: Preset, training: tuple[float, ...]) -> DataSource:
    """Describe a preset, recorded at the given values of ε."""
    bounds = (min(*training, preset.bounds[0]), max(*training, preset.bounds[1]))
    own, labels, plane = preset.system.definition, preset.system.labels, None
    identity = (own.toml_text, training, preset.steps, preset.runs, preset.kick)
    load = partial(preset.recordings, training)
    if own.second_train and own.second_range:
        points, ends = (
            np.array([*product(training, own.second_train)]),
            (*own.second_train, *own.second_range),
        )
        plane = PlaneSource(identity, labels, points, (min(ends), max(ends)), load, preset)
    return DataSource(
        identity, preset.title, labels, training, bounds, preset.initial_parameter, preset.settings, load,
        preset, plane=plane,
    )  # fmt: skip


def load_result_source(visitor: str, name: str) -> DataSource:
    """Describe the model of a result that is the visitor's own, or shared with them."""
    item = resolve_item(visitor, name)
    return _load_model_source(item, item.get_verified_path(MODEL_FILE).stat().st_mtime_ns)


@lru_cache(maxsize=64)
def _load_model_source(item: StoredItem, written: int) -> DataSource:
    model, header = load_with_header(item.get_verified_path(MODEL_FILE), "The model")
    training = tuple(np.unique([each.parameter for each in model.recordings]).tolist())
    span = training[-1] - training[0] or 1
    low, high = header.bounds or (training[0] - span, training[-1] + span)
    count = model.recordings[0].values.shape[1]
    names = tuple(model.labels.get_quantity(index).name for index in range(count))

    identity, labels, plane = (item.owner, written), replace(model.labels, variables=names), None

    def stored() -> Any:
        whole = load(item.get_verified_path(MODEL_FILE))
        return whole if plane else replace(whole, recordings=select_training_data(whole.recordings))

    if isinstance(model, PlaneModel):
        points, ends = model.region.points, model.region.extended_bounds[1].tolist()
        plane = PlaneSource(
            identity, labels, points, tuple(ends), lambda: stored().recordings, None, stored
        )
    return DataSource(
        identity,
        "Your data",
        labels,
        training,
        (min(low, training[0] - 0.02 * span), max(high, training[-1] + 0.02 * span)),
        training[0],
        model.settings,
        lambda: stored().recordings,
        load_model=stored,
        stored_model_size=model.size,
        owner=item.owner,
        plane=plane,
    )
