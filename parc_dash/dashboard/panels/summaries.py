"""Text panels of the main page: the verdict, the tables and the Python snippet."""

import numpy as np

from parc_dash.dashboard.context import RenderContext
from parc_dash.dashboard.panels.base import PanelContent, register_panel
from parc_dash.dashboard.sources import DataSource
from parc_dash.dashboard.tasks import model_analysis, predictions
from parc_dash.datasets.comparison import MAX_FORECAST_HORIZON
from parc_dash.exceptions import ParcError
from parc_dash.inference.outcomes import KIND_NAMES, Transition
from parc_dash.inference.robustness import are_consistent
from parc_dash.models.registry import get_default_settings
from parc_dash.plotting.style import format_error, format_signs
from parc_dash.systems.built_in import SYSTEM_FILES, get_system

_REGIME_PHRASES = {
    "fixed point": "comes to rest",
    "cycle": "oscillates on a cycle",
    "torus": "moves on a torus",
    "chaos": "is chaotic",
    "collapse": "leaves the region of its data",
}
_CRITICALITY_SUFFIXES = {"gentle": " (supercritical)", "jump": " (subcritical)"}
_ABRUPT_KINDS = ("fold", "cycle-fold", "crisis")
"""Kinds that are always a jump, and so are neither supercritical nor subcritical."""


@register_panel("verdict", "Verdict", plot=False, drag="sweep")
def render_verdict(context: RenderContext) -> PanelContent:
    """What the model does at this ε, and where it predicts the transition."""
    source, (behaviour, is_learned) = context.state.source, describe_behaviour(context)
    if not is_learned:
        return {"text": behaviour, "tone": "bad"}
    if (analysis := context.get_analysis()) is None:
        return {"text": f"{behaviour}; whether it has learned the system is yet to be checked."}
    if transitions := analysis.transitions:
        first, *others = (_describe_transition(transition, source) for transition in transitions)
        if len({transition.kind for transition in transitions}) == 1:
            kind = KIND_NAMES[transitions[0].kind]
            others = [text.replace(f"the {kind}", "another") for text in others]
        finding = "it puts " + " and ".join([first, *others])
    elif analysis.is_pending:
        finding = "the search for its transitions is not finished"
    else:
        finding = "it gives no critical value"
        if analysis.status == "none":
            finding = "it finds no transition in this range"
        if true_values := " and ".join(f"{value:.8g}" for value in source.known_values):
            finding += f" (true value {true_values})"
    notes = [analysis.reason]
    hopf_values = [t.parameter for t in transitions if t.kind == "neimark-sacker"]
    if len(hopf_values) == 2 and analysis.branches.are_coincident(*hopf_values):
        notes.append("Together they are a double Hopf bifurcation.")
    if not source.bounds[0] <= context.state.parameter <= source.bounds[1]:
        notes.append("This ε is beyond the slider's range, where the model may well be wrong.")
    return {"text": " ".join(filter(None, [f"{behaviour}; {finding}.", *notes]))}


def describe_behaviour(context: RenderContext) -> tuple[str, bool]:
    """Return (the model's regime at this ε, True), or (why it failed validation, False)."""
    context.require_result(predictions.compare_runs)
    analysis, state = context.get_analysis(), context.state
    if analysis and not analysis.is_learned:
        return analysis.reason, False
    location = state.source.labels.format_parameter(state.parameter, 7)
    if plane := state.source.plane:
        location = plane.labels.format_point((state.parameter, state.second), 7)
    return f"At {format_signs(location)} the model {_describe_regime(context)}", True


def _describe_regime(context: RenderContext) -> str:
    """Describe the regime from `settle_runs`, or from `compare_runs` while that is pending."""
    state, scales = context.state, context.scales
    if settled_runs := context.get_result(model_analysis.settle_runs):
        regime, labels = settled_runs[0].regime, state.source.labels
        if regime.name == "chaos" and context.require_analysis().is_past_crisis(state.parameter):
            return "is chaotic for a while and then collapses"
        period = regime.cycle and labels.format_duration(regime.cycle.period * scales.dt, 4)
        return _REGIME_PHRASES[regime.name] + (f" of period {period}" if period else "")
    run = context.require_result(predictions.compare_runs).predicted
    if scales.envelope.compute_excess(run.steady_series).max() > 1:
        return _REGIME_PHRASES["collapse"]
    return "keeps moving" if run.attracting_point is None else _REGIME_PHRASES["fixed point"]


def _describe_transition(transition: Transition, source: DataSource) -> str:
    details, rounded = f"90% interval {transition.interval_text}", transition.rounded_values[0]
    if true_transition := source.preset and source.preset.match_known_transition(transition):
        error = abs(transition.parameter - true_transition.parameter)
        details += f"; true value {true_transition.parameter:.8g}, error {format_error(error)}"
        if abs(float(rounded) - transition.parameter) > error / 4:
            details += " before rounding"
    elif candidates := source.known_transitions:
        nearest = min(candidates, key=lambda t: abs(t.parameter - transition.parameter))
        kind = KIND_NAMES[nearest.kind]
        details += f"; in truth there is none, but a {kind} at {nearest.parameter:.8g}"
    value = f"{rounded} {source.labels.parameter_unit}".rstrip()
    return format_signs(f"the {KIND_NAMES[transition.kind]} at {value} ({details})")


def _format_estimate(transition: Transition, dt: float) -> tuple[str, str, str]:
    """Return the table cells for the kind, the critical value and the angle per step."""
    value = f"{transition.rounded_values[0]} ({transition.interval_text})"
    angle = f"{transition.frequency * dt:.5f}" if transition.frequency else ""
    return KIND_NAMES[transition.kind], value, angle


@register_panel("transitions", "Transitions", plot=False, wide=True, drag="keep")
def render_transitions(context: RenderContext) -> PanelContent:
    """Every transition that the model predicts in the range of the slider.

    At a gentle (supercritical) onset the new motion grows from nothing, and going back undoes
    it. At a jump the system leaves for another state altogether.
    """
    source, dt, analysis = context.state.source, context.scales.dt, context.require_analysis()
    if not analysis.transitions:
        return {"rows": [], "text": analysis.reason.strip() or "None so far."}
    labels = source.labels
    rows = [["Kind", labels.parameter_axis, "True", "Frequency", "θ/2π per step", "Onset"]]
    for transition in analysis.transitions:
        kind, value, angle = _format_estimate(transition, dt)
        true_transition = source.preset and source.preset.match_known_transition(transition)
        frequency = labels.format_frequency(transition.frequency) if transition.frequency else ""
        onset: str = transition.onset
        if transition.kind not in _ABRUPT_KINDS:
            onset += _CRITICALITY_SUFFIXES.get(onset, "")
        true_value = f"{true_transition.parameter:.7g}" if true_transition else ""
        rows.append([kind, value, true_value, frequency, angle, onset])
    notes = dict.fromkeys(transition.note for transition in analysis.transitions)
    return {"rows": rows, "text": " ".join([analysis.reason, *notes]).strip()}


@register_panel("kinds", "The kinds of reservoir", plot=False, wide=True, drag="keep")
def render_kind_comparison(context: RenderContext) -> PanelContent:
    """A random network, polynomial features, and one node with a delay line, on the same data.

    They have nothing in common but the recordings. If their eigenvalues cross the unit circle at
    the same place and angle, the crossing belongs to the system and not to the reservoir.
    """
    source, dt = context.state.source, context.scales.dt
    results = context.require_result(model_analysis.compare_kinds)
    axis = source.labels.parameter_axis
    rows = [["Reservoir", "Kind", axis, "Error", "θ/2π per step", "Size", "Training"]]
    for result in results:
        kind, value, angle, error = "no answer", "", "", ""
        if transition := result.transition:
            kind, value, angle = _format_estimate(transition, dt)
            true_transition = source.preset and source.preset.match_known_transition(transition)
            if true_transition:
                error = format_error(abs(transition.parameter - true_transition.parameter))
        cost = f"{result.size} {result.kind.size_unit}", f"{1000 * result.training_seconds:.0f} ms"
        size, duration = cost if result.size else ("", "")
        rows.append([result.kind.title, kind, value, error, angle, size, duration])
    transitions = [result.transition for result in results if result.transition]
    notes = [f"{r.kind.title}: {r.reason}" for r in results if r.reason and not r.transition]
    if len(transitions) > 1:
        subset = "all of them" if len(transitions) == len(results) else "those that give one"
        note = f"The crossing is the same in {subset}, within their intervals."
        notes.insert(0, note if are_consistent(transitions) else "The crossings are not the same.")
    return {"rows": rows, "text": " ".join(notes)}


@register_panel("predictability", "Exponents and forecast horizon", plot=False)
def render_predictability(context: RenderContext) -> PanelContent:
    """The Lyapunov exponents of the trained map beside those of the true system, at this ε.

    An error grows e-fold in one Lyapunov time, the inverse of the largest exponent. The horizon
    is the median time for which a forecast stays within 0.4 standard deviations of the data. The
    most negative exponent barely shows in data, so a model may miss it.
    """
    if context.require_analysis().is_past_crisis(context.state.parameter):
        return {"text": "Past the crisis the chaos is a transient, with no lasting exponents."}
    result, dt = context.require_result(model_analysis.measure_predictability), context.scales.dt
    if np.isnan(result.learned).all() and np.isnan(result.true).all():
        raise ParcError("At this ε both collapse, so there is no chaos to measure.")
    rows = [["Exponent (per unit time)", "Learned", "True"]]
    for rank, exponents in enumerate(zip(result.learned, result.true, strict=True), start=1):
        cells = ("collapsed" if np.isnan(v) else format_signs(f"{v:.4f}") for v in exponents)
        rows.append([str(rank), *cells])
    is_lower_bound = result.horizon >= MAX_FORECAST_HORIZON * dt
    horizon = f"{'at least ' if is_lower_bound else ''}{result.horizon:.4g} time units"
    if result.true[0] * dt > 0.002 and not is_lower_bound:
        horizon += f", or {result.horizon * result.true[0]:.1f} Lyapunov times"
    text = f"Half of the forecasts hold for {horizon}."
    settled_runs = context.get_result(model_analysis.settle_runs)
    if result.learned[0] * dt > 0.001 and settled_runs and settled_runs[0].regime.name != "chaos":
        text += " The exponents are of short runs. In the long run the model's chaos dies out."
    return {"rows": rows, "text": text}


@register_panel("snippet", "The same in Python", plot=False, wide=True)
def render_snippet(context: RenderContext) -> PanelContent:
    """This code gives the numbers that are on the screen."""
    state, source = context.state, context.state.source
    recordings = 'parc.load("model.npz").recordings  # download it on the Your data page'
    if preset := source.preset:
        definition = preset.system.definition
        name = next((key for key in SYSTEM_FILES if get_system(key).definition == definition), None)
        lines = definition.toml_text.splitlines(keepends=True)
        toml = "".join(f"        {line!r}\n" for line in lines)
        system = f'"{name}"' if name else f"parc.equations(\n{toml}    )"
        recordings = (
            f"parc.simulate(\n    {system}, {list(source.training_values)}, "
            f"steps={preset.steps}, runs={preset.runs}, kick={preset.kick}\n)"
        )
    defaults = get_default_settings(state.settings.kind.name)
    overrides = "".join(f"    {k}={v!r},\n" for k, v in state.settings if v != getattr(defaults, k))
    setup = (
        f"recordings = {recordings}\n"
        f"settings = parc.{type(defaults).__name__}(\n{overrides})\n"
        "model = parc.train(recordings, settings)\n"
    )
    if source.load_model and state.settings == source.default_settings:
        setup = 'model = parc.load("model.npz")  # download it on the Your data page\n'
    option = "" if source.parameter_error is None else f", parameter_error={source.parameter_error}"
    return {
        "text": f"import parc_dash as parc\n\n{setup}"
        f"predicted = model.predict({state.parameter!r}, steps={context.scales.run_steps})\n"
        f"eigenvalues = model.eigenvalues({state.parameter!r})\n"
        f"transitions = parc.find_transitions(model, {source.bounds}{option})\n"
        "print(*transitions, sep='\\n')"
    }
