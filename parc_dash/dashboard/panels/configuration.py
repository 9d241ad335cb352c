"""Panels that configure an experiment: the system's equations, and hyperparameter tuning."""

import json
import math

from parc_dash.config import format_value
from parc_dash.dashboard import controls, sources
from parc_dash.dashboard.context import RenderContext
from parc_dash.dashboard.panels.base import PanelContent, register_panel
from parc_dash.dashboard.server.jobs import QueueClass
from parc_dash.dashboard.state import State
from parc_dash.dashboard.tasks import model_analysis
from parc_dash.dashboard.tasks.base import register_task
from parc_dash.inference.outcomes import KIND_NAMES
from parc_dash.plotting.ensembles import plot_score_map
from parc_dash.plotting.markup import render_button
from parc_dash.plotting.style import format_signs
from parc_dash.systems.parser import parse_equations


def _select_equations(state: State) -> dict[str, str]:
    return {key: state.query.get(key, "") for key in sources.EQUATION_KEYS}


@register_task("Solving the equations", _select_equations, QueueClass.SHORT)
def prepare_experiment(fields: dict[str, str]) -> bool:
    """Design the experiment for typed equations, and cache it for `parse_state`."""
    return bool(sources.get_typed_preset(sources.parse_definition(fields), wait=True))


@register_panel("preparation", "Your equations", plot=False)
def render_preparation(context: RenderContext) -> PanelContent:
    """Whether the equations can be read, and how far their experiment has got."""
    definition = sources.parse_definition(context.state.query)
    equations = parse_equations(definition)
    text = f"A {'flow' if equations.is_flow else 'map'} in {', '.join(equations.variables)}."
    if context.state.query.get("editing") != "preparing":
        return {"text": text}
    # Read the task before the preset, or a job that ends in between would look like an eviction.
    is_done = context.get_result(prepare_experiment)
    if sources.get_typed_preset(definition, wait=False):
        return {"reopen": True}
    if is_done:  # the cache has evicted the preset but not the task's result, so run it again
        context.discard_result(prepare_experiment)
        context.get_result(prepare_experiment)
    return {"text": f"{text} Recording it and choosing settings takes a few seconds."}


@register_panel("equations", "The system", plot=False, wide=True, drag="keep")
def render_equations(context: RenderContext) -> PanelContent:
    """The equations that the training data come from. The model never sees them.

    An exercise is a link to the recordings alone, without the equations or the true answer.
    """
    source = context.state.source
    if (preset := source.preset) is None:
        return {"text": "These are recordings, so the equations are not known."}
    if preset.is_chaotic:
        context.get_analysis()  # the crisis search also finds the true crises
    fields, title = sources.format_definition(preset.system.definition), preset.system.title
    if fields["parameter"] != source.labels.parameter:
        title += f", whose parameter {fields['parameter']} is called ε here"
    known = ((source.plane and source.plane.preset) or preset).known
    entries = (f"{KIND_NAMES[t.kind]} at {t.parameter:.10g} ({t.source})" for t in known)
    lines = [*fields["equations"].splitlines(), *filter(None, [fields.get("constants")])]
    return {
        "rows": [["Equations"], *([line] for line in lines)],
        "text": f"{title}. True transitions: {'; '.join(dict.fromkeys(entries)) or 'none found'}. "
        + preset.describe_recordings(source.training_values),
    }


def _format_score(score: float) -> str:
    return format_signs(f"{score:.1f}") if score < math.inf else "none, since they train no model"


@register_panel("tune", "Choosing settings", plot=False, drag="keep")
def render_tuning(context: RenderContext) -> PanelContent:
    """The score is the mean logarithm of the square error of free runs; lower is better.

    They are made at values of ε that were not trained on: between the training values if the
    equations are known, and otherwise at the outer ones, which are left out in turn. The true
    transition plays no part. The size and the seed stay as they are.
    """
    search, settings = context.get_progress(model_analysis.tune_settings), context.state.settings
    score = context.require_result(model_analysis.score_current_settings)
    text = f"The validation score of these settings is {_format_score(score)}."
    if search.status != "done":
        return {"text": text}
    rows, changes = [["Setting", "Now", "Best found"]], {}
    for name, spec in settings.get_field_specs().items():
        current, best = getattr(settings, name), getattr(search.value.settings, name)
        if current != best:
            changes[spec.key] = format_value(best)
            rows.append([spec.label, format_value(current), changes[spec.key]])
    if not changes:
        return {"text": f"{text} The search found none better."}
    text += f" The best found is {_format_score(search.value.score)}."
    button = render_button("Use these", "choose", data_changes=json.dumps(changes))
    return {"text": text, "rows": rows, "markup": button, "changes": changes}


@register_panel("scores", "The score over two settings", drag="keep")
def render_score_map(context: RenderContext) -> PanelContent:
    """The validation score, with all other settings as they are. Darker is better.

    An empty cell is one where no model could be trained.
    """
    axes = model_analysis.get_grid_axes(context.state)
    form = controls.build_axes_form(context.state.settings, axes)
    grid = context.get_result(model_analysis.score_grid)
    return {"markup": form, "figure": plot_score_map(grid)} if grid else {"markup": form}
