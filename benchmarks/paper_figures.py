"""Redraw Figs. 2 to 8 of the paper, and its Van der Pol results, into `figures/`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import parc_dash as parc
from benchmarks.tables import benchmark
from parc_dash.api import analyze_model
from parc_dash.datasets.comparison import compare_runs
from parc_dash.datasets.exact_model import compute_true_diagram
from parc_dash.dynamics.spectra import compute_spectrum

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "figures"
ACTUAL_STYLE, PREDICTED_STYLE = (
    {"color": "#56a9e3", "lw": 2.4, "label": "actual"},
    {"color": "#c94f00", "lw": 0.8, "label": "predicted"},
)


class PresetPlotter:
    """A preset at seed 0, and the kinds of plot that the paper shows for it."""

    def __init__(self, name):
        self.preset = parc.preset(name)
        self.model = parc.train(self.preset.recordings(), self.preset.settings)
        self.analysis = analyze_model(self.model, self.preset.bounds)

    def _simulate_runs(self, axes, parameter, transient_steps):
        axes.set_title(f"ε = {parameter}")
        runs = compare_runs(self.model, self.preset.system, parameter, transient_steps + 4000)
        return (runs.actual.series[transient_steps:], ACTUAL_STYLE), (
            runs.predicted.series[transient_steps:],
            PREDICTED_STYLE,
        )

    def plot_series(self, axes, parameter):
        """Draw the actual and the predicted series."""
        for values, style in self._simulate_runs(axes, parameter, 0):
            axes.plot(self.model.dt * np.arange(len(values)), values[:, 0], **style)
        axes.set(xlabel="time", ylabel="x₁")
        axes.legend(loc="upper right")

    def plot_spectra(self, axes, parameter):
        """Draw the steady-state spectra."""
        for values, style in self._simulate_runs(axes, parameter, 20_000):
            spectrum = compute_spectrum(values[:, 0], 1)
            axes.plot(spectrum.frequencies, spectrum.amplitudes, **style)
        for peak in spectrum.find_peaks():
            axes.annotate(f"{peak[0]:.4f}", peak)
        axes.set(xlim=(0, 0.08), xlabel="cycles per step", ylabel="amplitude")

    def plot_phase_portrait(self, axes, parameter):
        """Draw the attractor."""
        for values, style in self._simulate_runs(axes, parameter, 20_000):
            axes.plot(*values[:, :2].T, **style)
        axes.set(xlabel="x₁", ylabel="y₁", aspect=1)

    def plot_eigenvalues(self, axes, parameter):
        """Draw all eigenvalues."""
        circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
        values = self.model.eigenvalues(parameter)
        axes.plot(circle.real, circle.imag, "k--", values.real, values.imag, "rx", lw=0.8, ms=4)
        axes.set(
            title=f"ε = {parameter}: |μ| = {abs(values[0]):.5f}",
            xlabel="Re μ",
            ylabel="Im μ",
            aspect=1,
        )

    def plot_moduli(self, axes, _):
        """Draw the leading moduli against ε."""
        branch = self.analysis.branches.fixed_points
        moduli = np.abs(branch.eigenvalue_tracks)
        axes.plot(branch.parameters, moduli[:, np.nanmax(moduli, axis=0) > 0.99])
        axes.axhline(1, color="k", ls="--")
        crossings = ", ".join(f"{point.parameter:.4f}" for point in self.analysis.transitions)
        axes.set(title=f"crossing at {crossings}", xlabel="ε", ylabel="|μ|")

    def plot_diagram(self, axes, bounds):
        """Draw the true bifurcation diagram; unstable branches are dotted."""
        diagram = compute_true_diagram(self.preset.system, bounds, self.model.recordings)
        for curve in diagram.curves:
            for edge in (curve.low[:, 0], curve.high[:, 0]):
                colour = "g" if curve.is_cycle else "r"
                axes.plot(
                    curve.parameters,
                    edge,
                    f"{colour}:",
                    curve.parameters,
                    np.where(curve.stable, edge, np.nan),
                    f"{colour}-",
                )
        is_torus = diagram.parameters < 1
        axes.plot(diagram.parameters[is_torus], diagram.extrema[is_torus, :, 0], "m+", ms=1.5)
        axes.set(xlabel="ε", ylabel="extremes of x₁")


@benchmark("paper")
def reproduce_paper():
    """Draw the figures, and tabulate the paper's values, the exact ones and parc-dash's."""
    cycle, torus, vanderpol = map(PresetPlotter, ("paper-cycle", "paper-torus", "paper-vanderpol"))
    figures = {
        "fig2": [(torus.plot_diagram, (0.7, 1.3)), (cycle.plot_diagram, (3.3, 4.2))],
        "fig3": [(cycle.plot_spectra, 3.63), (torus.plot_spectra, 0.99)],
        "fig4": [
            (cycle.plot_moduli, None),
            *((cycle.plot_eigenvalues, eps) for eps in (3.35, 3.62, 3.9)),
        ],
        "fig5": [(cycle.plot_series, 3.61), (cycle.plot_series, 3.63)],
        "fig6": [(torus.plot_eigenvalues, 1.0), (torus.plot_moduli, None)],
        "fig7": [(torus.plot_phase_portrait, 0.98), (cycle.plot_phase_portrait, 3.7)],
        "fig8": [(torus.plot_series, 0.98), (torus.plot_series, 1.02)],
        "van-der-pol": [
            (vanderpol.plot_series, 0.68),
            (vanderpol.plot_series, 0.72),
            (vanderpol.plot_spectra, 0.68),
            (vanderpol.plot_moduli, None),
            (vanderpol.plot_eigenvalues, 0.7),
        ],
    }
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name, panels in figures.items():
        figure = Figure((4.4 * len(panels), 3.8), layout="constrained")
        for axes, (draw, argument) in zip(figure.subplots(1, len(panels)), panels, strict=True):
            draw(axes, argument)
        figure.savefig(OUTPUT_DIRECTORY / f"{name}.png", dpi=140)
    (hopf,), (amplitude_death,) = cycle.analysis.transitions, vanderpol.analysis.transitions
    slow, fast = sorted(torus.analysis.transitions, key=lambda point: point.frequency)
    yield "Quantity", "The paper", "Exact", "Ours, with its settings and seed 0"
    yield "Limit cycle: ε", 3.62, 3.625, f"{hopf.parameter:.4f}"
    yield "Limit cycle: θ/2π", 0.0358, "0.035810", f"{0.05 * hopf.frequency:.6f}"
    yield (
        "Torus: ε of the two pairs",
        "about 1, slightly apart",
        "both 1",
        f"{slow.parameter:.4f}, {fast.parameter:.4f}",
    )
    yield "Torus: θ₁/2π", 0.0174, 0.017576, f"{0.05 * slow.frequency:.6f}"
    yield "Torus: θ₂/2π", 0.0541, 0.054043, f"{0.05 * fast.frequency:.6f}"
    yield "Van der Pol: ε", 0.7, 0.7, f"{amplitude_death.parameter:.4f}"
    yield "Van der Pol: frequency", 0.15, 0.14909, f"{amplitude_death.frequency:.5f}"
    yield (
        "Van der Pol: θ/2π at dt = 0.01",
        0.00141,
        0.00149,
        f"{0.01 * amplitude_death.frequency:.5f}",
    )
