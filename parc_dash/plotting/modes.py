"""The identified modes: their frequencies and decay rates against ε, their poles, and spectra."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np

from parc_dash.arrays import Array
from parc_dash.dynamics.spectra import StackedSpectra
from parc_dash.inference.extrapolation import Z_90
from parc_dash.models.modal.modes import ModeTrack
from parc_dash.plotting import style
from parc_dash.plotting.style import Attributes, Figure, Range, Trace
from parc_dash.recording import Labels

_COLOURS = ("$predicted", "$actual", "$training", "$third", "$fourth", "$cold", "$text")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "star")
_FULL_TICKS: Attributes = {"tickformat": "~g"}
"""Labels the minor ticks of a logarithmic axis with their values."""
_BAND_MARGIN = 0.1
"""A click on a mode selects its frequencies, and this fraction more to each side."""
_MAX_RATE_RATIO = 12
"""The axes leave out modes that decay this many times faster than the slowest."""
_SPECTRUM_SPACING = 1.5
"""The decades by which each spectrum lies above the last."""


class ModeCurve(NamedTuple):
    """The stored arrays of a mode or a tone. The errors are standard errors."""

    parameters: Array
    frequencies: Array
    frequency_errors: Array
    decay_rates: Array
    decay_rate_errors: Array

    @classmethod
    def from_track(cls, track: ModeTrack) -> ModeCurve:
        """Copy the arrays of the same names."""
        return cls(*(getattr(track, name) for name in cls._fields))


class _StyledMode(NamedTuple):
    curve: ModeCurve
    name: str
    colour: str
    symbol: str
    selection: dict[str, str]
    """The URL keys that a click on it sets."""

    def make_trace(self, x: Array, y: Array, **options: object) -> Trace:
        trace = style.make_markers(self.name, x, y, self.colour, self.symbol, 7)
        line = {"color": self.colour, "width": 1.5}
        return (
            trace
            | {"mode": "lines+markers", "line": line, "meta": {"sets": self.selection}}
            | options
        )

    def make_error_bars(self, errors: Array) -> Attributes:
        return {"array": (Z_90 * errors).tolist(), "color": self.colour, "thickness": 1, "width": 2}


@dataclass(frozen=True, eq=False)
class ModalPlotData:
    """What the three figures of the modes show."""

    modes: tuple[ModeCurve, ...]
    tones: tuple[ModeCurve, ...]
    spectra: StackedSpectra

    def plot_trends(self, labels: Labels, bounds: Range, intervals: Sequence[Range]) -> Figure:
        """Plot the V-g diagram: decay rates, and frequencies below them, with 90% error bars."""
        parameters = self.spectra.parameters.tolist()
        x_range = style.pad_range(min(*bounds, *parameters), max(*bounds, *parameters), 0.03)
        y_range = self._get_rate_range()
        traces = [style.make_interval_band("Transition's interval", x, y_range) for x in intervals]
        traces.append(style.make_guide("Zero", x_range, (0, 0)))
        lower = {"yaxis": "y2", "showlegend": False}
        for mode in self._generate_styled_modes(labels):
            x, frequencies, frequency_errors, rates, rate_errors = mode.curve
            trace = mode.make_trace(x, rates, error_y=mode.make_error_bars(rate_errors))
            exports = style.make_export(x, rates, ", decay rate")
            errors = style.make_export(x, Z_90 * rate_errors, ", 90% error of the decay rate")
            traces.append(style.with_exports(trace, exports, errors))
            trace = mode.make_trace(x, frequencies, error_y=mode.make_error_bars(frequency_errors))
            traces.append(
                style.with_exports(trace | lower, style.make_export(x, frequencies, ", frequency"))
            )
        if self.tones:
            x, y = (style.join_with_gaps(tone[field] for tone in self.tones) for field in (0, 1))
            traces.append(style.make_line("Tones", x, y, style.GUIDE_LINE, yaxis="y2"))
        frequencies = np.concatenate([curve.frequencies for curve in (*self.modes, *self.tones)])
        is_wide = bool(frequencies.max() > 8 * frequencies.min() > 0)
        return style.make_figure(
            traces,
            xaxis=style.make_axis(labels.parameter_axis, x_range, anchor="y2"),
            yaxis=style.make_axis(_format_rate_axis(labels), y_range, domain=[0.45, 1]),
            yaxis2=style.make_axis(
                _format_frequency_axis(labels),
                log=is_wide,
                domain=[0, 0.39],
                nticks=4,
                **_FULL_TICKS,
            ),
            shapes=[style.make_training_shade(parameters)],
        )

    def plot_poles(self, labels: Labels) -> Figure:
        """Plot the poles s = −γ + iω. The marker at the highest value of ε is open and larger."""
        traces, ends = [], []
        for mode in self._generate_styled_modes(labels):
            x, y = -mode.curve.decay_rates, 2 * np.pi * mode.curve.frequencies
            bars = mode.make_error_bars(mode.curve.decay_rate_errors)
            traces.append(mode.make_trace(x, y, error_x=bars))
            ends.append((x[-1], y[-1]))
        name = f"At the highest {style.escape_label(labels.parameter)}"
        x, y = np.transpose(ends)
        traces.append(style.make_markers(name, x, y, "$text", "circle-open", 14))
        top = 2 * np.pi * max(mode.frequencies.max() for mode in self.modes)
        y_range = style.pad_range(0, top)
        low, high = self._get_rate_range()
        unit = labels.time_unit or "unit time"
        return style.make_figure(
            [style.make_guide("Imaginary axis", (0, 0), y_range), *traces],
            xaxis=style.make_axis(f"Re s (per {unit})", (-high, -low)),
            yaxis=style.make_axis(f"Im s (rad per {unit})", y_range),
        )

    def plot_spectra(self, labels: Labels) -> Figure:
        """Plot one spectrum above the other, with a marker at each mode and tone."""
        parameters, grid = self.spectra.parameters, self.spectra.frequencies
        densities = self.spectra.densities
        logs = np.log10(np.maximum(densities, 1e-9 * densities.max() + 1e-300))
        offsets = _SPECTRUM_SPACING * np.arange(len(logs))
        levels = logs + offsets[:, None]

        def locate(curve: ModeCurve) -> tuple[Array, Array]:
            rows = levels[np.searchsorted(parameters, curve.parameters)]
            x = curve.frequencies.clip(grid[0])
            return x, np.array([np.interp(f, grid, row) for f, row in zip(x, rows, strict=True)])

        traces = []
        for parameter, level, density in zip(parameters, levels, densities, strict=True):
            name = style.escape_label(labels.format_parameter(parameter, 5))
            line = style.make_line(name, grid, level, {"color": "$guide", "width": 1})
            traces.append(
                style.with_exports(line | {"showlegend": False}, style.make_export(grid, density))
            )
        for mode in self._generate_styled_modes(labels):
            traces.append(style.with_exports(mode.make_trace(*locate(mode.curve), mode="markers")))
        if self.tones:
            x, y = np.hstack(list(map(locate, self.tones)))
            traces.append(
                style.with_exports(style.make_markers("Tones", x, y, "$muted", "x-thin", 7))
            )
        ticks: Attributes = {
            "tickvals": (np.median(logs[:, 0]) + offsets).tolist(),
            "ticktext": [f"{parameter:.4g}" for parameter in parameters],
        }
        return style.make_figure(
            traces,
            xaxis=style.make_axis(
                _format_frequency_axis(labels), grid[[0, -1]], log=True, **_FULL_TICKS
            ),
            yaxis=style.make_axis(
                f"log power, by {labels.parameter_axis}", showgrid=False, **ticks
            ),
        )

    def _generate_styled_modes(self, labels: Labels) -> Iterator[_StyledMode]:
        styles = zip(self.modes, cycle(_COLOURS), cycle(_SYMBOLS), strict=False)
        for number, (curve, colour, symbol) in enumerate(styles, start=1):
            frequency = float(f"{np.median(curve.frequencies):.3g}")
            text = labels.format_frequency(frequency) if frequency else "no oscillation"
            low, high = (
                curve.frequencies.min(),
                curve.frequencies.max() or curve.decay_rates.min() / 10,
            )
            ends = (1 - _BAND_MARGIN) * low, (1 + _BAND_MARGIN) * abs(high)
            selection = dict(
                zip(("band_low", "band_high"), map("{:.3g}".format, ends), strict=True)
            )
            yield _StyledMode(
                curve, style.escape_label(f"Mode {number}: {text}"), colour, symbol, selection
            )

    def _get_rate_range(self) -> Range:
        """Return a range from zero over the error bars of the modes that matter to stability."""
        tops = np.array(
            [(mode.decay_rates + Z_90 * mode.decay_rate_errors).max() for mode in self.modes]
        )
        bottom = min([0, *(mode.decay_rates.min() for mode in self.modes)])
        top = tops[tops <= _MAX_RATE_RATIO * np.abs(tops).min()].max() if self.modes else 1
        return style.pad_range(max(bottom, -top), top)


def _format_rate_axis(labels: Labels) -> str:
    return f"decay rate (1/{labels.time_unit})" if labels.time_unit else "decay rate"


def _format_frequency_axis(labels: Labels) -> str:
    return f"frequency ({labels.frequency_unit})" if labels.frequency_unit else "frequency"
