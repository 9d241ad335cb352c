"""The reference tables of the docs, generated from the field specifications and the presets."""

from functools import partial

import parc_dash as parc
from parc_dash.config import format_value
from parc_dash.dashboard.server.config import ServerConfig
from parc_dash.datasets.presets import ALL_PRESETS


def _list_model_settings(config_class):
    defaults = config_class()
    yield "Name", "Symbol", "URL key", "Default", "Allowed", "Meaning"
    for name, field in defaults.get_field_specs().items():
        if field.limits:
            allowed = "{:.10g} to {:.10g}".format(*field.limits)
        else:
            allowed = ", ".join(field.choices or ("true", "false"))
        default = format_value(getattr(defaults, name))
        yield f"`{name}`", field.symbol, f"`{field.key}`", default, allowed, field.meaning


def _list_environment_variables():
    defaults = ServerConfig()
    yield "Variable", "Default", "Meaning"
    for name, field in defaults.get_field_specs().items():
        yield f"`{field.key}`", format_value(getattr(defaults, name)), field.meaning


def _list_presets():
    yield "Preset", "What it shows", "Training values", "Recordings at each"
    for name, preset in ALL_PRESETS.items():
        protocol = f"kicked by up to {preset.kick}" if preset.kick else "settled"
        yield (
            f"`{name}`",
            preset.title,
            ", ".join(map(str, preset.training_values)),
            f"{preset.runs:,} × {preset.steps:,} samples, {protocol}",
        )


REFERENCE_TABLES = {
    "hyperparameters": partial(_list_model_settings, parc.Hyperparameters),
    "next_generation_settings": partial(_list_model_settings, parc.NextGeneration),
    "delay_line_settings": partial(_list_model_settings, parc.DelayLine),
    "state_space_settings": partial(_list_model_settings, parc.StateSpace),
    "variables": _list_environment_variables,
    "examples": _list_presets,
}
"""Row generators by the name of their marker in the docs. The first row is the header."""
