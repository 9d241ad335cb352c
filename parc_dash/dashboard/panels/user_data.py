"""Panels of uploaded data: a forecast from recordings, or early warnings from a drifting series."""

from contextlib import suppress
from typing import cast

from markupsafe import Markup

from parc_dash.dashboard import controls
from parc_dash.dashboard.context import RenderContext, ResultPendingError
from parc_dash.dashboard.panels.base import PanelContent, register_panel
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.server.storage import MODEL_FILE
from parc_dash.dashboard.tasks import user_data
from parc_dash.exceptions import ParcError, TransientError
from parc_dash.plotting.drift import PLOT_FUNCTIONS, DriftPlotData
from parc_dash.plotting.findings import SECTION_TITLES, Findings, FindingsV1
from parc_dash.plotting.markup import render_tag


def _require_preview(context: RenderContext) -> user_data.UploadPreview:
    user_data.get_upload(context.state).read_manifest()  # raises if it is deleted or corrupt
    return context.require_result(user_data.preview_upload)


def _get_valid_preview(context: RenderContext) -> user_data.UploadPreview | None:
    """Return the preview, or None on a read error, which only the panel "understood" reports."""
    try:
        preview = _require_preview(context)
    except ParcError:
        return None
    finally:
        context.silence_dependencies()
    return None if preview.error_message else preview


def _load_findings(context: RenderContext) -> Findings | FindingsV1 | None:
    """Return the stored result. If it is missing or corrupt, request the forecast task."""
    state, item = context.state, user_data.get_result_item(context.state)
    with suppress(TransientError):
        return user_data.read_findings(item)
    for _ in range(2):  # the second pass follows the discarding of a stale task result
        if (preview := _get_valid_preview(context)) is None or preview.is_drifting:
            break
        user_data.parse_endpoints(state, preview)  # these four raise on invalid input
        user_data.parse_hold_out(state)
        user_data.parse_parameter_error(state)
        user_data.parse_frequency_band(state)
        context.require_result(user_data.forecast)
        with suppress(TransientError):
            return user_data.read_findings(item)
        context.discard_result(user_data.forecast)
    return None


@register_panel("understood", "What was read", plot=False)
def render_reading(context: RenderContext) -> PanelContent:
    """Check this before you forecast. Nothing that could change the answer is guessed.

    The parameter is what you varied between recordings. It may be a column, a number in the
    files' names or a number that they state. You can also type it beside each file. A file
    with no parameter is taken as one drifting series.
    """
    preview = _require_preview(context)
    form = controls.build_reading_form(preview, context.state.query)
    if preview.error_message:
        return {"text": preview.error_message, "tone": "bad", "markup": form}
    return {"rows": preview.rows, "text": " ".join(preview.notes), "markup": form}


@register_panel("preview", "Preview")
def render_preview(context: RenderContext) -> PanelContent:
    """A few oscillations of each variable, at a low, a middle and a high value of the parameter."""
    if (preview := _get_valid_preview(context)) and preview.figure:
        return {"figure": preview.figure}
    return {"text": "The preview appears once the files can be read."}


@register_panel("answer", "Forecast", plot=False)
def render_forecast(context: RenderContext) -> PanelContent:
    """Transition: recovery measurably slows, and the models agree on where it stops.

    No transition: the range is near enough to the data to trust, and it is clear. Unreliable:
    these data cannot tell, and the answer says what to record next.
    """
    preview = None
    with suppress(ResultPendingError):
        preview = _get_valid_preview(context)
    form = controls.build_range_form(preview, context.state.query)
    try:
        findings = _load_findings(context)
    except ResultPendingError:
        return {"markup": form}
    except ParcError as error:
        return {"text": str(error), "tone": "bad", "markup": form}
    if findings is None:
        return {"text": "The forecast can be run once the files can be read.", "markup": form}
    content = cast(PanelContent, findings.render_section("answer"))
    return content | {"markup": form + _render_downloads(context)}


def _render_downloads(context: RenderContext) -> Markup:
    item, prefix = user_data.get_result_item(context.state), get_config().prefix
    links, file_names = [], {"Report": "report.html", "Numbers": "numbers.json"}
    with suppress(TransientError):
        item.get_verified_path(MODEL_FILE)
        file_names["Model"], url = MODEL_FILE, f"{prefix}?data={item.name}"
        links.append(render_tag("a", "Open with the sliders", href=url, class_="button primary"))
    for label, file_name in file_names.items():
        url = f"{prefix}results/{item.name}/{file_name}"
        links.append(render_tag("a", label, href=url, class_="button", download=True))
    return render_tag("div", *links, class_="buttons", data_result=item.name)


def _render_section(context: RenderContext, name: str) -> PanelContent:
    with suppress(ResultPendingError, ParcError):
        if findings := _load_findings(context):
            return cast(PanelContent, findings.render_section(name))
    context.silence_dependencies()
    return {"text": "This appears with the forecast."}


@register_panel("recovery", SECTION_TITLES["recovery"])
def render_recovery_rate(context: RenderContext) -> PanelContent:
    """How fast a small disturbance fades: this is what the answer rests on.

    Each point is measured from the recordings at that value alone, with its 90% error bar. The
    curve is the model of all of them. For an oscillation, it is the rate of return to its cycle.
    """
    return _render_section(context, "recovery")


@register_panel("modes", SECTION_TITLES["modes"])
def render_modes(context: RenderContext) -> PanelContent:
    """Every mode that was identified, from the recordings at each value alone: the V-g diagram.

    A mode becomes unstable where its decay rate reaches zero, or where its frequency merges with
    another's. A tone has no measurable damping. Click a mode to forecast from its band alone.
    """
    return _render_section(context, "modes")


@register_panel("poles", SECTION_TITLES["poles"])
def render_poles(context: RenderContext) -> PanelContent:
    """Each mode is a pole s = −γ + iω, with the decay rate γ and the angular frequency ω.

    The poles move as the parameter changes. Click one to forecast from its band alone.
    """
    return _render_section(context, "poles")


@register_panel("spectra", SECTION_TITLES["spectra"], wide=True)
def render_spectra(context: RenderContext) -> PanelContent:
    """The power spectrum at each value, summed over the channels and shifted up by 1.5 decades.

    A peak narrows as its mode loses damping. A peak with no marker was not identified: set a
    frequency band around it, or click a marker to forecast from its band alone.
    """
    return _render_section(context, "spectra")


@register_panel("learned", SECTION_TITLES["learned"])
def render_learned_diagram(context: RenderContext) -> PanelContent:
    """The extremes of the first variable at each ε, by the model nearest to the consensus.

    One line is a fixed point, and a pair of lines is an oscillation. The ticks along the top are
    the answers of the single models. A recording that is still settling lies off the lines.
    """
    return _render_section(context, "learned")


@register_panel("backtest", SECTION_TITLES["backtest"])
def render_backtests(context: RenderContext) -> PanelContent:
    """The lowest and the highest value of ε are left out of training in turn.

    The model then runs freely at that value, and is compared with what was recorded there. Noise
    in the recordings counts as error.
    """
    return _render_section(context, "backtest")


@register_panel("classical", SECTION_TITLES["classical"])
def render_classical_estimate(context: RenderContext) -> PanelContent:
    """An estimate with no reservoir in it, as a cross-check.

    Near many transitions the squared amplitude of an oscillation, or the rate of recovery from a
    disturbance, falls smoothly to zero. It is measured at each value and extrapolated.
    """
    return _render_section(context, "classical")


@register_panel("held_out", SECTION_TITLES["held_out"], wide=True)
def render_held_out(context: RenderContext) -> PanelContent:
    """No model has seen the recordings at the values that you hold out.

    The forecast's model is driven by the start of one and then runs freely. They may lie past the
    transition, which is the hardest test. Noise in the recordings counts as error.
    """
    return _render_section(context, "held_out")


def _require_drift_data(context: RenderContext) -> DriftPlotData | None:
    """Return the lesson's or the upload's data, or None if the upload is no drifting series."""
    if "upload" in context.state.query:
        preview = _get_valid_preview(context)
        if not (preview and preview.is_drifting):
            return None
    return context.require_result(user_data.watch_series)


def _get_drift_data(context: RenderContext) -> DriftPlotData | None:
    """Return the same, leaving the progress bar and any error to the panel "alarm"."""
    try:
        return _require_drift_data(context)
    except ParcError:
        return None
    finally:
        context.silence_dependencies()


def _render_drift_figure(context: RenderContext, name: str) -> PanelContent:
    with suppress(ResultPendingError):
        if data := _get_drift_data(context):
            if data.track or name == "series":
                return {"figure": PLOT_FUNCTIONS[name](data, context.state.view.percent_seen / 100)}
            return {"text": "There is too little here to measure an eigenvalue from."}
    return {"text": "This appears with the answer."}


@register_panel("alarm", "Is it heading for a transition?", plot=False)
def render_warning(context: RenderContext) -> PanelContent:
    """Warning: an eigenvalue has moved towards the unit circle by more than chance allows.

    Calm: it has not, although a transition can also come with no slowing at all. Unreliable: the
    series cannot tell. The score ranks series, and counts growing fluctuations too, which no
    warning does. All of this is about the whole series, wherever the slider is.
    """
    if not (data := _require_drift_data(context)):
        return {"text": "The answer appears once the file can be read."}
    return {"rows": data.table, "text": f"{data.summary}\n{' '.join(data.notes)}"}


@register_panel("moment", "At this moment", plot=False)
def render_current_modulus(context: RenderContext) -> PanelContent:
    """The largest eigenvalue, from the samples up to the slider alone."""
    if not (data := _get_drift_data(context)) or not data.track:
        return {"text": ""}
    snapshot = data.get_track_until(context.state.view.percent_seen / 100)[-1]
    time, (modulus, low, high) = data.timeline.format_time(snapshot.time), snapshot.modulus
    return {
        "text": f"From the samples up to {time}, the largest eigenvalue has the modulus "
        f"{modulus:.2f} (90% interval {low:.2f} to {high:.2f}). At 1, no disturbance decays."
    }


@register_panel("record", "The series")
def render_record(context: RenderContext) -> PanelContent:
    """The trend is removed first, since a moving level would pass for a slow recovery.

    It includes any seasons and shifts of level. With the slider at the end, a shaded band shows
    when the transition may come, if it can be dated. Plan for its left edge.
    """
    return _render_drift_figure(context, "series")


@register_panel("walk", "Eigenvalues and the unit circle")
def render_eigenvalue_track(context: RenderContext) -> PanelContent:
    """The eigenvalues of a linear map, fitted to the samples up to the slider.

    One that reaches +1 brings a fold, a jump to another level. At −1 it brings a flip, an
    alternation. A pair that reaches the circle elsewhere brings an oscillation. The grey patch is
    the other values that the samples allow.
    """
    return _render_drift_figure(context, "eigenvalues")


@register_panel("approach", "Modulus of the largest eigenvalue")
def render_modulus_track(context: RenderContext) -> PanelContent:
    """The fraction of a disturbance left after one step. Each point uses earlier samples only."""
    return _render_drift_figure(context, "modulus")


@register_panel("latest_spectrum", "Spectrum of the latest fluctuations")
def render_recent_spectrum(context: RenderContext) -> PanelContent:
    """The last 30% of the samples up to the slider, by Welch's method, beside the fitted map.

    As an eigenvalue nears the circle, a peak grows at its angle: at the left end before a fold,
    at the right end before a flip, and in between before an oscillation.
    """
    return _render_drift_figure(context, "spectrum")


@register_panel("indicators", "Variance and autocorrelation")
def render_indicators(context: RenderContext) -> PanelContent:
    """The classical indicators, over a window of a quarter of the series, for comparison.

    Variance also grows when only the forcing does. Autocorrelation falls before a flip, and may
    do either before an oscillation. They use the trend of the whole series.
    """
    return _render_drift_figure(context, "indicators")
