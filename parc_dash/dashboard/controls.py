"""Controls, generated from the settings' field specs, and the forms of the data page."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, get_args

import numpy as np
from dash import dcc, html
from dash.development.base_component import Component
from markupsafe import Markup

from parc_dash.config import FieldSpec
from parc_dash.dashboard.sources import compute_slider_range
from parc_dash.dashboard.state import State, ViewConfig
from parc_dash.dashboard.tasks.user_data import UploadPreview, split_file_values
from parc_dash.datasets.presets import ALL_PRESETS
from parc_dash.forecasting.backtesting import check_regression
from parc_dash.forecasting.model_selection import list_score_axes
from parc_dash.io.files import MAX_FILES
from parc_dash.io.options import CHOICES, Role
from parc_dash.models.base import ModelConfig
from parc_dash.models.registry import DEFAULT_SETTINGS, RESERVOIR_DEFAULTS
from parc_dash.plotting.markup import render_select, render_tag

_Query = Mapping[str, str]

_FIELD_GROUPS = [
    *(settings.get_field_specs().values() for settings in DEFAULT_SETTINGS.values()),
    ViewConfig.get_field_specs().values(),
]
_FIELD_SPECS = [spec for group in reversed(_FIELD_GROUPS) for spec in group]
FIELDS_BY_KEY = {spec.key: spec for spec in _FIELD_SPECS} | {
    "train": FieldSpec("train", "", "Training values", "The values of ε that are recorded."),
    "preset": FieldSpec("preset", "", "Example", ""),
    "reservoir": FieldSpec("reservoir", "", "Reservoir", ""),
}
"""By URL key. A key that several kinds of reservoir use has the echo-state network's spec."""
SLIDER_KEYS = sorted({"eps", "eps2", *(spec.key for spec in _FIELD_SPECS if spec.slider)})
_CONTENT_LABELS = {"recordings": "recordings at set values", "series": "drifting series"}
_DECIMAL_MARK_LABELS = {".": "point", ",": "comma"}


def to_components(*parts: Component | Markup) -> list[Component]:
    """Return Dash children, with each run of markup in one component's `data-markup`.

    Dash notifies every component at each move of a slider. With a component for each label and
    button, that took a third of the browser's time in a drag. Static parts are therefore escaped
    HTML, which assets/navigation.js inserts.
    """
    children: list[Component] = []
    for is_markup, group in groupby(parts, key=lambda part: isinstance(part, Markup)):
        items: list[Any] = list(group)
        attributes: dict[str, Any] = {"data-markup": "".join(items)} if is_markup else {}
        # Without `key`, React would reuse the element for a component and leave the markup in it.
        children += [html.Div(key="markup", **attributes)] if is_markup else items
    return children


def build_control(
    key: str, state: State, slider: tuple[float, float, float] | None = None
) -> Component | Markup:
    """Return the control for the URL key `key`. `slider` overrides its (low, high, step)."""
    spec, legend = _get_field_spec(key, state), Markup()
    marks: dict[Any, Any] = {}
    slider = slider or spec.slider
    if slider and key not in state.to_query():
        return Markup()  # the setting belongs to another kind of reservoir
    if key == "eps":
        slider, (marks, legend) = state.source.slider_range, _build_parameter_marks(state)
    if key == "eps2" and state.source.plane:
        slider = compute_slider_range(*state.source.plane.bounds)
    if slider is None:
        return build_input_control(key, state)
    low, high, step = slider
    text = state.to_query()[key]
    position = low if text == "auto" else float(np.clip(float(text), low, high))
    track = dcc.Slider(
        low, high, step, marks=marks or None, value=position, id=f"slider-{key}",
        updatemode="drag", allow_direct_input=False,
    )  # fmt: skip
    dataset = {
        "key": key,
        "name": spec.title,
        "low": low,
        "high": high,
        "step": step,
        "position": position,
    }
    attributes: dict[str, Any] = {f"data-{name}": str(value) for name, value in dataset.items()}
    description = render_tag("p", spec.meaning, class_="meaning")
    children = to_components(_build_labelled_input(spec, state), track, legend, description)
    return html.Div(children, className="control", **attributes)


def build_input_control(key: str, state: State) -> Markup:
    """Return the text input or select for the URL key `key`, without a slider."""
    spec = _get_field_spec(key, state)
    children = _build_labelled_input(spec, state), render_tag("p", spec.meaning, class_="meaning")
    return render_tag("div", *children, class_="control", data_key=key)


def _get_field_spec(key: str, state: State) -> FieldSpec:
    specs = state.settings.get_field_specs().values()
    return next((spec for spec in specs if spec.key == key), FIELDS_BY_KEY[key])


def _build_labelled_input(spec: FieldSpec, state: State) -> Markup:
    input_id, value = f"box-{spec.key}", state.to_query().get(spec.key, "")
    letter, _, subscript = spec.symbol.partition("_")
    symbol = render_tag("b", letter, render_tag("sub", subscript), " ", class_="symbol")
    text, parameter_name = spec.label, state.source.labels.parameter_axis
    if spec.key == "eps" and parameter_name != spec.symbol:
        # Directly after "ε", a name of one or two letters would read as part of the symbol.
        text = parameter_name if len(parameter_name) > 2 else f"{text} {parameter_name}"
    if spec.key == "eps2" and state.source.plane:
        text = str(state.source.plane.labels.parameters[1])
    label = render_tag("label", symbol if letter else "", text, for_=input_id)
    if options := _get_options(spec, state):
        return label + render_select(options, value, id=input_id)
    return label + render_tag("input", id=input_id, type="text", value=value, autocomplete="off")


def _get_options(spec: FieldSpec, state: State) -> dict[str, str]:
    """Return the labels of a select by value, or an empty dictionary for a text input."""
    if spec.key == "preset":
        custom_source = {} if state.to_query().get("preset") else {"": state.source.title}
        return custom_source | {name: preset.title for name, preset in ALL_PRESETS.items()}
    if spec.key == "reservoir":
        configs = (*RESERVOIR_DEFAULTS, state.source.default_settings, state.settings)
        return {config.kind.name: config.kind.title for config in configs}
    if spec.key == "var":
        return {str(index): name for index, name in enumerate(state.source.variables)}
    if spec.key == "standardise":
        return {"false": "no", "true": "yes"}
    return {choice: choice.replace("-", " ") for choice in spec.choices}


def _build_parameter_marks(state: State) -> tuple[dict[float, Any], Markup]:
    """Return slider marks for up to 16 training values and for true transitions, and a legend."""
    training_values, true_values = state.source.training_values, state.source.known_values
    training_mark = {"label": "▲", "style": {"color": "var(--training)"}}
    true_mark = {"label": "◆", "style": {"color": "var(--truth, var(--actual))"}}
    marks = dict.fromkeys(training_values[:: 1 + len(training_values) // 16], training_mark)
    legend = render_tag("span", "▲", class_="trained") + " trained "
    if true_values:
        symbol = render_tag("span", "◆", class_="true")
        legend += render_tag("span", symbol, " true transition", class_="truth")
    return marks | dict.fromkeys(true_values, true_mark), render_tag("p", legend, class_="marks")


def build_reading_form(preview: UploadPreview, query: _Query) -> Markup:
    """Return the reading options, each file's parameter value, and each column's role.

    The fields that can answer the reader's `Question`, if it has raised one, are highlighted.
    """
    answers = preview.answers
    asked_keys = {answer.option for answer in answers}

    def build_select(key: str, label: str, options: Mapping[str, str]) -> Markup:
        return _build_form_select(key, label, options, query, key in asked_keys)

    fields = [_build_form_select("holds", "The file holds", _CONTENT_LABELS, query, False)]
    if len(preview.records) > 1:
        fields.append(build_select("record", "Watch", {name: name for name in preview.records}))
    if preview.is_drifting:
        fields.append(_build_form_input("until", "Up to the time", query, "the end"))
    candidates = preview.candidates | {
        answer.value: answer.label for answer in answers if answer.label
    }
    if len(candidates) > 1 or "parameter_from" in {*asked_keys, *query}:
        fields.append(build_select("parameter_from", "The parameter is", candidates))
    fields.append(_build_form_input("dt", "Time step", query, "as found", "dt" in asked_keys))
    for key, choice in CHOICES.items():
        if key in asked_keys or query.get(key) or key == "decimal":
            values = [answer.value for answer in answers if answer.option == key] or choice.values
            options = {value: _DECIMAL_MARK_LABELS.get(value, value) for value in values}
            fields.append(build_select(key, choice.label, options))
    return (
        render_tag("div", *fields, class_="fields" + " drifting" * preview.is_drifting)
        + _build_parameter_table(preview, query, "parameters" in asked_keys)
        + _build_role_fields(preview, query)
    )


def build_axes_form(settings: ModelConfig, field_names: tuple[str, str]) -> Markup:
    """Return the selects for the two axes of a score map, with `field_names` selected."""
    specs = settings.get_field_specs()
    axis_specs = (specs[name] for name in list_score_axes(check_regression(settings)))
    options = {spec.key: spec.label for spec in axis_specs}
    fields = []
    for key, name in zip(("across", "up"), field_names, strict=True):
        select = render_select(options, specs[name].key, id=f"box-{key}")
        fields.append(_build_form_field(key, key.title(), select, is_asked=False))
    return render_tag("div", *fields, class_="fields")


def build_range_form(preview: UploadPreview | None, query: _Query) -> Markup:
    """Return the inputs for a forecast's range and options, with their defaults as placeholders."""
    low, high = preview.suggested_range if preview else ("", "")
    label = f"Look from {preview.labels.parameter_axis} =" if preview else "Look from"
    inputs: list[tuple[str, str, object]] = [("low", label, low), ("high", "to", high)]
    if preview and preview.second is not None:
        label = f"while {preview.labels.parameters[1]} goes from"
        inputs += [("low2", label, preview.second), ("high2", "to", preview.second)]
    else:
        inputs.append(("hold_out", "Hold out as the truth", "no value"))
        inputs.append(("parameter_error", "Parameter error (s.d.)", "estimated"))
        unit = f" ({preview.labels.frequency_unit})" if preview and preview.labels.time_unit else ""
        inputs += [("band_low", f"Frequencies{unit} from", "0"), ("band_high", "to", "all")]
    fields = (_build_form_input(key, text, query, default) for key, text, default in inputs)
    return render_tag("div", *fields, class_="fields")


def _build_parameter_table(preview: UploadPreview, query: _Query, is_asked: bool) -> Markup:
    """Return an input for each file's parameter value, unless a column holds the values."""
    typed_values = split_file_values(query.get("parameters", ""))
    is_in_column = not preview.error_message and all(value is None for _, value in preview.files)
    if not typed_values and (is_in_column or not 1 < len(preview.files) <= MAX_FILES):
        return Markup()
    header = render_tag("th", "File"), render_tag("th", preview.labels.parameter_axis)
    rows = [render_tag("tr", *header)]
    for index, (file_name, value) in enumerate(preview.files):
        detected = "" if value is None else f"{value:.10g}"
        typed = typed_values[index] if index < len(typed_values) else ""
        label = render_tag("label", file_name, for_=f"value-{index}")
        text_input = render_tag(
            "input",
            id=f"value-{index}",
            type="text",
            value=typed or detected,
            data_found=not typed and detected,
            placeholder="?",
            autocomplete="off",
        )
        rows.append(render_tag("tr", render_tag("td", label), render_tag("td", text_input)))
    return render_tag("div", render_tag("table", *rows), class_="values" + " asked" * is_asked)


def _build_role_fields(preview: UploadPreview, query: _Query) -> Markup:
    """Return a select for each column's role. A question about one or two highlights them."""
    asked_columns = {answer.column for answer in preview.answers}
    options = {role: role for role in get_args(Role)}
    fields = []
    for index, (title, role) in enumerate(preview.roles.items()):
        is_asked = title in asked_columns and len(asked_columns - {""}) < 3
        fields.append(_build_form_select(f"role{index}", title, options, query, is_asked, role))
    return render_tag("div", *fields, class_="fields")


def _build_form_select(
    key: str,
    label: str,
    options: Mapping[str, str],
    query: _Query,
    is_asked: bool,
    detected: str = "",
) -> Markup:
    selected = query.get(key, "")
    default_label = f"{detected} (found)" if detected and not selected else "as found"
    options = {"": "choose…" if is_asked else default_label, **options}
    select = render_select(options, selected, id=f"box-{key}")
    return _build_form_field(key, label, select, is_asked)


def _build_form_input(
    key: str, label: str, query: _Query, default: object, is_asked: bool = False
) -> Markup:
    value = query.get(key, "")
    text_input = render_tag("input", id=f"box-{key}", type="text", value=value, placeholder=default)
    return _build_form_field(key, label, text_input, is_asked)


def _build_form_field(key: str, label: str, element: Markup, is_asked: bool) -> Markup:
    children = render_tag("label", label, for_=f"box-{key}"), element
    return render_tag("div", *children, class_="control" + " asked" * is_asked, data_key=key)
