"""Panels that only lessons show: simplified verdicts, and the grading of a student's guess."""

from collections.abc import Callable

import numpy as np

from parc_dash.dashboard.context import RenderContext
from parc_dash.dashboard.controls import FIELDS_BY_KEY
from parc_dash.dashboard.lessons import LESSONS
from parc_dash.dashboard.panels.base import PanelContent, register_panel
from parc_dash.dashboard.panels.summaries import describe_behaviour
from parc_dash.dashboard.state import parse_state
from parc_dash.dashboard.tasks import model_analysis, predictions, radius_scans, user_data
from parc_dash.plotting.style import format_signs


def _classify_learning(context: RenderContext) -> str:
    analysis = context.require_result(model_analysis.analyze_branches)
    return "learned" if analysis.is_learned else "failed"


def _classify_exponent(context: RenderContext) -> str:
    scan = context.require_result(radius_scans.measure_at_radius).scan
    return "positive" if scan.exponents[0] > 0 else "negative"


def _count_unstable_eigenvalues(context: RenderContext) -> str:
    count = int((np.abs(context.require_result(predictions.compare_runs).eigenvalues) > 1).sum())
    return str(count) if count < 3 else "many"


def _compare_tipping_delay(context: RenderContext) -> str:
    """Compare the model's median tipping value with that at the lesson's initial ramp speed."""
    lesson, task = LESSONS[context.state.query["lesson"]], model_analysis.run_ramp_ensemble
    current = context.require_result(task).medians["Predicted"] or np.inf
    initial = task.get_result(parse_state(lesson.state)).medians["Predicted"] or np.inf
    return "same" if current == initial else "later" if current > initial else "sooner"


OUTCOME_FUNCTIONS: dict[str, Callable[[RenderContext], str]] = {
    "learning": _classify_learning,
    "regime": lambda context: context.require_result(model_analysis.settle_runs)[0].regime.name,
    "unstable": _count_unstable_eigenvalues,
    "delay": _compare_tipping_delay,
    "watch": lambda context: context.require_result(user_data.watch_series).status,
    "exponent": _classify_exponent,
}
"""By `Lesson.measure`. Each returns the key of the correct answer in `Lesson.choices`."""


@register_panel("quiz", "Your prediction", plot=False)
def render_quiz(context: RenderContext) -> PanelContent:
    """Whether the computation confirms the prediction."""
    query = context.state.query
    lesson = LESSONS.get(query.get("lesson", ""))
    if lesson is None or query.get("guess") not in lesson.choices:
        return {"text": ""}
    outcome, values = OUTCOME_FUNCTIONS[lesson.measure](context), context.state.to_query()
    specs = [FIELDS_BY_KEY[key] for key in lesson.experiment if FIELDS_BY_KEY[key].symbol]
    conditions = " and ".join(  # plain text has no subscripts
        f"{spec.label.lower() if '_' in spec.symbol else spec.symbol} = {values[spec.key]}"
        for spec in specs
    )
    prefix = f"With {conditions} the" if conditions else "The"
    text = f"{prefix} computation says: {lesson.choices.get(outcome, outcome).lower()}."
    if outcome == query["guess"]:
        return {"text": f"✓ Right. {text}", "tone": "good"}
    return {"text": f"✗ Not so. {text}", "tone": "bad"}


@register_panel("behaviour", "What it does", plot=False, drag="sweep")
def render_behaviour(context: RenderContext) -> PanelContent:
    """What the model does at this ε, with no word on transitions."""
    text, is_learned = describe_behaviour(context)
    if is_learned:
        return {"text": f"{text}."}
    return {"text": text.partition(". ")[0].rstrip(".") + ".", "tone": "bad"}  # omits the advice


@register_panel("placing", "Where it changes", plot=False, drag="keep")
def render_critical_value(context: RenderContext) -> PanelContent:
    """Where the model predicts the transition, beside the true value."""
    analysis = context.require_analysis()
    if not analysis.is_learned or analysis.is_pending:
        return {"text": ""}
    if not analysis.transitions:
        return {"text": "It cannot be trusted to say where the behaviour changes."}
    predicted = analysis.transitions[0].rounded_values[0]
    true = " and ".join(f"{value:g}" for value in context.state.source.known_values)
    return {"text": format_signs(f"It puts the change at {predicted}. The true value is {true}.")}


@register_panel("imitation", "Verdict", plot=False, drag="sweep")
def render_fit_quality(context: RenderContext) -> PanelContent:
    """Whether the model has learned its training data, with no word on transitions."""
    state, runs = context.state, context.require_result(predictions.compare_runs)
    size = state.settings.estimate_matrix_order(len(state.source.variables))
    text = f"With {size:g} {state.settings.kind.size_unit} the imitation"
    if runs.actual:
        actual = runs.actual.series[: context.scales.detail_steps, state.view.variable]
        error = np.abs(runs.predicted.series[: len(actual), state.view.variable] - actual).max()
        percentage = 100 * error / (np.ptp(actual) or 1)
        amount = "less than 0.01" if percentage < 0.01 else f"{float(f'{percentage:.2g}'):g}"
        text += f" strays by {amount}% of the signal's range in the first plot, and"
    if (analysis := context.get_result(model_analysis.analyze_branches)) is None:
        return {"text": f"{text} is yet to be judged."}
    if analysis.is_learned:
        return {"text": f"{text} is close enough to trust."}
    return {"text": f"{text} is too coarse to build predictions on.", "tone": "bad"}
