"""The page's state, parsed and validated from the query of its URL."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, cast

from parc_dash.config import BaseConfig, FieldSpec, define_field, format_value
from parc_dash.dashboard import sources
from parc_dash.dashboard.number_input import AmbiguousNumberError, parse_number, parse_number_list
from parc_dash.dashboard.sources import DataSource, build_preset_source, load_result_source
from parc_dash.datasets.presets import PRESETS, Preset, get_preset
from parc_dash.exceptions import ParcError
from parc_dash.models.base import ModelConfig
from parc_dash.models.echo_state.reservoir import Hyperparameters
from parc_dash.models.scan_results import ScanMode

MAX_RESERVOIR_SIZE = 2000
"""The largest reservoir that the server trains."""
_MAX_LIGHTWEIGHT_ORDER = 400
"""The largest matrix order of a model that is trained and run within a request."""
SOURCE_KEYS = ("preset", "data", *sources.EQUATION_KEYS)
"""The URL keys that select the `DataSource`."""
DEFAULT_PRESET = "paper-cycle"
_MAX_TRAINING_VALUES = 12


class ViewConfig(BaseConfig, frozen=True):
    """The controls that select what is displayed. None of them changes the trained model."""

    parameter: float = define_field(
        0.0, "eps", "ε", "Control parameter", "Where the trained model is asked to run.",
        limits=(-1e15, 1e15),
    )  # fmt: skip
    second: float = define_field(
        0.0, "eps2", "", "Second parameter", "Held at this value while the first one varies.",
        limits=(-1e15, 1e15),
    )  # fmt: skip
    ramp_speed: float | None = define_field(
        None, "speed", "", "Speed", "How fast ε is ramped, in slider ranges per 1,000 steps.",
        limits=(0.01, 100), slider=(0.1, 10, 0.1),
    )  # fmt: skip
    ramp_noise: float = define_field(
        0.002, "jolt", "", "Noise", "Added at each step, in standard deviations of the data.",
        limits=(0, 1), slider=(0, 0.05, 0.001),
    )  # fmt: skip
    variable: int = define_field(
        0, "var", "", "Variable", "Which variable is plotted.", limits=(0, 999)
    )
    member_count: int = define_field(
        20, "members", "", "Reservoirs", "How many seeds the ensemble tries.", limits=(2, 200)
    )
    mode: ScanMode = define_field(
        "free", "mode", "", "Exponent", "With no input, driven by data, or in the trained loop."
    )
    scaling: Literal["rescaled", "raw"] = define_field(
        "rescaled", "scaling", "", "Scaling", "Rescale the weights to ρ, or leave them as drawn."
    )
    gain: float = define_field(
        1.0, "gain", "g", "Gain", "The slope of each neuron's tanh.",
        limits=(0.01, 10), slider=(0.25, 4, 0.05),
    )  # fmt: skip
    window: int = define_field(
        100, "window", "T", "Window", "Steps over which one finite-time exponent is measured.",
        limits=(1, 1000), slider=(10, 500, 10),
    )  # fmt: skip
    exponent_count: int = define_field(
        50, "count", "k", "Exponents", "How many of the leading exponents to find.", limits=(1, 100)
    )
    percent_seen: int = define_field(
        100, "moment", "", "Share of the series seen, in %", "Later samples are left out.",
        limits=(5, 100), slider=(5, 100, 5),
    )  # fmt: skip
    pasture: Literal["first", "second"] = define_field(
        "first", "pasture", "", "Pasture", "Which series of the lesson is watched."
    )


class NotApplicableError(ParcError):
    """A panel does not apply to this kind of reservoir."""


class Rejection(NamedTuple):
    """Why a URL value is invalid, and a description of the value that replaces it."""

    reason: str
    fallback: str
    is_ambiguous: bool = False
    """Whether `reason` is about the number's notation, and not about its range."""


@dataclass(frozen=True)
class ModelSpec:
    """The part of the state that determines the trained model and its range of ε."""

    source: DataSource
    settings: ModelConfig

    @property
    def owner(self) -> str:
        """The prefix of cache keys that depend on the source."""
        return self.source.owner

    @property
    def is_lightweight(self) -> bool:
        """Whether training and running take a fraction of a second, and analysis little more."""
        if self.source.load_model and self.settings == self.source.default_settings:
            return self.source.stored_model_size <= _MAX_LIGHTWEIGHT_ORDER
        order = self.settings.estimate_matrix_order(len(self.source.labels.variables))
        return order <= _MAX_LIGHTWEIGHT_ORDER

    @property
    def network_settings(self) -> Hyperparameters:
        """The settings of an echo-state network. Other kinds raise `NotApplicableError`."""
        if not isinstance(self.settings, Hyperparameters):
            raise NotApplicableError(
                "This applies only to the echo-state network, which alone has a spectral radius."
            )
        return self.settings


@dataclass(frozen=True)
class State(ModelSpec):
    """A validated URL query, and the visitor who sent it."""

    view: ViewConfig
    rejections: Mapping[str, Rejection]
    """The invalid values of the query, by URL key."""
    query: Mapping[str, str]
    visitor: str

    @classmethod
    def from_spec(cls, spec: ModelSpec, variable: int = 0) -> Self:
        """Return the state with a default view of `variable`, for a task that renders panels."""
        source = spec.source
        view = ViewConfig(parameter=source.default_parameter, second=source.second)
        return cls(source, spec.settings, view.replace(variable=variable), {}, {}, "")

    @property
    def model_spec(self) -> ModelSpec:
        """The source and the settings alone, as an argument for tasks."""
        return ModelSpec(self.source, self.settings)

    @property
    def parameter(self) -> float:
        """The control parameter ε."""
        return self.view.parameter

    @property
    def second(self) -> float:
        """The second parameter, if the source has one."""
        return self.view.second

    @property
    def notices(self) -> list[str]:
        """A message for each rejection."""
        return [f"{reason} Using {fallback}." for reason, fallback, _ in self.rejections.values()]

    @property
    def has_rejected_equations(self) -> bool:
        """Whether the query has equations that are invalid, or whose preset is not yet designed."""
        return "equations" in self.rejections

    def with_parameter(self, parameter: float) -> Self:
        """Return a copy with another ε."""
        return replace(self, view=self.view.model_copy(update={"parameter": parameter}))

    def to_query(self) -> dict[str, str]:
        """Return every setting in canonical form, by URL key."""
        query = {"train": ", ".join(map(format_value, self.source.training_values))}
        query["reservoir"] = self.settings.kind.name
        if self.source.preset:
            query["preset"] = self.source.preset.name
        for config in (self.settings, self.view):
            for name, spec in config.get_field_specs().items():
                query[spec.key] = format_value(getattr(config, name))
        return query


def parse_state(query: Mapping[str, str], visitor: str = "", *, wait: bool = False) -> State:
    """Parse `query`. An invalid value falls back to its default, and is listed in `rejections`.

    Typed equations are rejected until their preset is cached, unless `wait` is true.
    """
    rejections: dict[str, Rejection] = {}
    source = _parse_source(query, visitor, rejections, wait)
    settings = _parse_settings(query, source, rejections)
    view = _parse_view(query, source, rejections)
    if source.plane:
        source = source.slice_at(view.second)
    return State(source, settings, view, rejections, dict(query), visitor)


def _parse_source(
    query: Mapping[str, str], visitor: str, rejections: dict[str, Rejection], wait: bool
) -> DataSource:
    preset, key = PRESETS[DEFAULT_PRESET], "data" if "data" in query else "preset"
    if "editing" in query:
        return build_preset_source(preset, preset.training_values)
    try:
        if "equations" in query:
            key = "equations"
            if typed_preset := sources.get_typed_preset(sources.parse_definition(query), wait=wait):
                return build_preset_source(typed_preset, typed_preset.training_values)
            raise ParcError("The equations are being prepared.")
        if key == "data":
            return load_result_source(visitor, query["data"])
        preset, key = get_preset(query.get("preset", DEFAULT_PRESET)[:40]), "train"
        return build_preset_source(preset, _parse_training_values(query.get("train"), preset))
    except ParcError as error:
        rejections[key] = Rejection(str(error), f"the defaults of {preset.name}")
        return build_preset_source(preset, preset.training_values)


def _parse_training_values(text: str | None, preset: Preset) -> tuple[float, ...]:
    if text is None:
        return preset.training_values
    values = sorted(set(parse_number_list(text, "A training value")))
    low, high = _widen_bounds(preset.bounds, 10)
    if not 0 < len(values) <= _MAX_TRAINING_VALUES or not low <= values[0] <= values[-1] <= high:
        raise ParcError(
            f"Give up to {_MAX_TRAINING_VALUES} training values from {low:g} to {high:g}."
        )
    return tuple(values)


def _parse_settings(
    query: Mapping[str, str], source: DataSource, rejections: dict[str, Rejection]
) -> ModelConfig:
    settings = source.default_settings
    try:
        settings = source.get_default_settings(query.get("reservoir", settings.kind.name)[:40])
    except ParcError as error:
        rejections["reservoir"] = Rejection(str(error), settings.kind.name)
    settings, max_size = _apply_query(settings, query, rejections), f"{MAX_RESERVOIR_SIZE:,}"
    if dict(settings).get("size", 0) > MAX_RESERVOIR_SIZE:
        rejections["m"] = Rejection(f"The page trains at most {max_size} neurons.", max_size)
        return settings.replace(size=MAX_RESERVOIR_SIZE)
    if _is_out_of_range(rejections.get("m")):
        reason = f"The size must be a whole number from 2 to {max_size}, not “{query['m'][:40]}”."
        rejections["m"] = rejections["m"]._replace(reason=reason)
    return settings


def _parse_view(
    query: Mapping[str, str], source: DataSource, rejections: dict[str, Rejection]
) -> ViewConfig:
    parameter, second = source.default_parameter, source.plane.default_second if source.plane else 0
    view = _apply_query(ViewConfig(parameter=parameter, second=second), query, rejections)
    if source.plane:
        low, high = _widen_bounds(source.plane.bounds, 1)
        if _is_out_of_range(rejections.get("eps2")) or not low <= view.second <= high:
            text = query["eps2"][:40]
            reason = f"The second parameter must be from {low:g} to {high:g}, not “{text}”."
            rejections["eps2"], view = Rejection(reason, f"{second:g}"), view.replace(second=second)
    if view.variable >= len(source.variables):
        rejections["var"] = Rejection(f"There is no variable number {view.variable}.", "the first")
        view = view.replace(variable=0)
    low, high = _widen_bounds(source.bounds, 10)
    if _is_out_of_range(rejections.get("eps")) or not low <= view.parameter <= high:
        reason = f"ε must be a number from {low:g} to {high:g}, not “{query['eps'][:40]}”."
        rejections["eps"] = Rejection(reason, f"{parameter:g}")
        view = view.replace(parameter=parameter)
    return view


def _is_out_of_range(rejection: Rejection | None) -> bool:
    return rejection is not None and not rejection.is_ambiguous


def _widen_bounds(bounds: tuple[float, float], width_count: float) -> tuple[float, float]:
    margin = width_count * (bounds[1] - bounds[0])
    return bounds[0] - margin, bounds[1] + margin


def _apply_query[Config: ModelConfig | ViewConfig](
    config: Config, query: Mapping[str, str], rejections: dict[str, Rejection]
) -> Config:
    """Return `config` with each valid value of `query`, and add the others to `rejections`."""
    for name, spec in config.get_field_specs().items():
        if spec.key in query:
            try:
                text = _normalize_setting(query[spec.key], spec)
                config = cast(Config, config.replace(**{name: text}))
            except ParcError as error:
                reason = str(error).replace(f" ({name})", "", 1)  # drop the field's Python name
                fallback = format_value(getattr(config, name))
                is_ambiguous = isinstance(error, AmbiguousNumberError)
                rejections[spec.key] = Rejection(reason, fallback, is_ambiguous)
    return config


def _normalize_setting(text: str, spec: FieldSpec) -> str:
    """Return `text` in canonical form if it is a number. The field validates anything else."""
    try:
        if spec.limits:
            return format_value(parse_number(text, spec.title, integer=spec.is_integer))
    except AmbiguousNumberError:
        raise
    except ParcError:
        pass
    return text.strip()
