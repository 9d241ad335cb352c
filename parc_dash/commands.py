"""The subcommands of `parc-dash`, with their argument parsing and error reporting."""

import json
import shlex
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, get_args

import click

import parc_dash as parc
from parc_dash.datasets.presets import ALL_PRESETS, Preset
from parc_dash.exceptions import ParcError
from parc_dash.inference.outcomes import KIND_NAMES
from parc_dash.inference.results import Transitions
from parc_dash.io.atomic import write_atomically
from parc_dash.io.options import CHOICES, Answer, Question, ReadOptions
from parc_dash.models.base import ModelConfig
from parc_dash.models.model import Model
from parc_dash.models.registry import DEFAULT_SETTINGS, ECHO_STATE
from parc_dash.models.scan_results import ScanMode
from parc_dash.provenance import build_provenance, hash_recordings
from parc_dash.threads import limit_blas_threads
lazy from parc_dash.dashboard.server import serve as server
lazy from parc_dash.io.files import open_files
lazy from parc_dash.io.reading import interpret_tables
lazy from parc_dash.io.timeline import RecordSet
lazy from parc_dash.plotting.findings import Findings
lazy from parc_dash.plotting.report import render_report

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_INPUT_PATH = click.Path(dir_okay=False, path_type=Path)
_OUTPUT_PATH = click.Path(dir_okay=False, writable=True, path_type=Path)


class ParcCommand(click.Command):
    """A command that reports bad input with exit status 2, and parses `--radii 1 2 3` as a list."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Expand `--radii 1 2` to `--radii=1 --radii=2`, the form that Click accepts."""
        list_flags = [flag for p in self.params if p.multiple and p.nargs == 1 for flag in p.opts]
        expanded: list[str] = []
        while args:
            argument, *args = args
            numbers = list(takewhile(_is_number, args)) if argument in list_flags else []
            expanded += [f"{argument}={number}" for number in numbers] or [argument]
            args = args[len(numbers) :]
        return super().parse_args(ctx, expanded)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command with one BLAS thread."""
        try:
            with limit_blas_threads():
                return super().invoke(ctx)
        except (ParcError, PermissionError) as error:
            text = error.format_message(_format_as_option) if isinstance(error, Question) else error
            click.echo(f"Error: {text}", err=True)
            ctx.exit(2)


def _format_as_option(answer: Answer) -> str:
    if answer.column:
        return shlex.join(["--column", answer.column, answer.value])
    metavar = "P..." if answer.option == "parameters" else "X"
    return f"{_format_flag(answer.option)} {shlex.quote(answer.value) if answer.value else metavar}"


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _add_settings_options(configs: Iterable[ModelConfig], *excluded: str) -> Decorator:
    """Add an option for each field of `configs`. The first one to declare a field describes it."""
    specs = ChainMap(*(dict(config.get_field_specs()) for config in configs))

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for name, spec in sorted(specs.items(), reverse=True):
            if name not in excluded:
                metavar = "|".join(spec.choices) or ("X" if spec.limits else "true|false")
                text = f"{spec.title}. {spec.meaning}"
                function = click.option(_format_flag(name), metavar=metavar, help=text)(function)
        return function

    return decorate


def _add_choice_options(*names: str) -> Decorator:
    """Add an option for each named entry of `CHOICES`."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for name in reversed(names):
            values, text = click.Choice(CHOICES[name].values), CHOICES[name].description
            function = click.option(_format_flag(name), type=values, help=text)(function)
        return function

    return decorate


def _drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _print_json(result: dict[str, Any]) -> None:
    click.echo(json.dumps(result, allow_nan=False))


_range_option = partial(
    click.option, "--range", "bounds", nargs=2, type=float, metavar="LOW HIGH", help="Search range."
)
_list_option = partial(click.option, type=float, multiple=True, metavar="P...")
_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_dt_option = click.option("--dt", type=float, help="The time step, overriding that of the files.")
_column_option = click.option(
    "--column",
    "columns",
    nargs=2,
    multiple=True,
    metavar="NAME ROLE",
    help="Set a column's role: parameter, second, time, age, run, variable or ignored.",
)


@click.command(cls=ParcCommand)
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="The port; 0 picks a free one.  [default: 8050]")
def serve(host: str | None, port: int | None) -> None:
    """Serve the app and print its address."""
    server.serve(host, port)


@click.command(cls=ParcCommand, epilog=f"Presets: {', '.join(ALL_PRESETS)}.")
@click.argument("name", metavar="PRESET|SYSTEM.toml")
@_range_option()
@click.option(
    "--reservoir", type=click.Choice(list(DEFAULT_SETTINGS)), default=ECHO_STATE, show_default=True
)
@_add_settings_options(DEFAULT_SETTINGS.values())
@_json_option
def analyze(
    name: str, bounds: tuple[float, float] | None, reservoir: str, as_json: bool, **changes: Any
) -> None:
    """Train on a preset or on the equations in a system file, and report the transitions."""
    if name in ALL_PRESETS or not (Path(name).suffix or Path(name).is_file()):
        preset = parc.preset(name)
    else:
        keys: dict[str, Any] = {"range": bounds} if bounds else {}
        preset = parc.preset(parc.equations(Path(name), **keys))
    settings = preset.settings_for(reservoir).replace(**_drop_unset(changes))
    model = parc.train(preset.recordings(), settings)
    bounds, metadata = bounds or preset.bounds, {"preset": name, "provenance": model.provenance}
    if isinstance(model, parc.PlaneModel):
        boundary = parc.find_boundary(model, bounds, preset.system.definition.second_range or ())
        if as_json:
            _print_json(boundary.as_dict() | metadata)
        else:
            click.echo(boundary)
        return
    with warnings.catch_warnings(action="ignore"):  # the reason is printed below
        transitions = parc.find_transitions(model, bounds, parameter_error=0)
    if as_json:
        _print_json(metadata | _compare_with_truth(preset, model, transitions))
    else:
        click.echo("\n  ".join(_describe_with_truth(preset, transitions, bounds)))


def _compare_with_truth(preset: Preset, model: Model, transitions: Transitions) -> dict[str, Any]:
    """Return the JSON output of `analyze`, with the true value beside each transition."""
    pairs = ((transition, preset.match_known_transition(transition)) for transition in transitions)
    return {
        "transitions": [t.as_dict() | {"true": known and known.parameter} for t, known in pairs],
        "settings": dict(model.settings),
        "reservoir": model.settings.kind.name,
        "status": transitions.status,
        "learned": transitions.learned,
        "reason": transitions.reason,
        "dt": model.dt,
        "training": preset.training_values,
        "true_transitions": [known._asdict() for known in preset.known],
    }


def _describe_with_truth(
    preset: Preset, transitions: Transitions, bounds: tuple[float, float]
) -> Iterator[str]:
    """Yield the text output of `analyze`, including any true transition that was missed."""
    labels, matched = preset.system.labels, set()
    training_values = ", ".join(map(str, preset.training_values))
    yield f"{preset.title}, trained at {labels.parameter} = {training_values}"
    for transition in transitions:
        yield str(transition)
        if known := preset.match_known_transition(transition):
            matched.add(true_value := known.parameter)
            error = abs(transition.parameter - true_value)
            yield f"  true value {true_value:.7g}, error {error:.1e}"
    if transitions.reason or not transitions:
        yield transitions.reason or "No transition in the range."
    for known in preset.known:
        if known.parameter not in matched and min(bounds) <= known.parameter <= max(bounds):
            location = labels.format_parameter(known.parameter, 10)
            yield f"Not found: the true {KIND_NAMES[known.kind]} at {location}"


@click.command(cls=ParcCommand)
@click.option("--mode", type=click.Choice(get_args(ScanMode)), default="free", show_default=True)
@_list_option("--radii", required=True, metavar="R...", help="Values of ρ.")
@click.option(
    "--preset",
    "name",
    default="paper-cycle",
    show_default=True,
    help="Supplies the data and the other settings.",
)
@click.option("--gain", default=1.0, show_default=True, help="The slope of each neuron.")
@click.option("--count", default=1, show_default=True, help="The number of exponents.")
@click.option("--steps", default=2000, show_default=True, help="The number of steps to average.")
@_add_settings_options([DEFAULT_SETTINGS[ECHO_STATE]], "spectral_radius")
@_json_option
def lyapunov(
    mode: ScanMode, radii: tuple[float, ...], name: str, gain: float, count: int, steps: int,
    as_json: bool, **changes: Any,
) -> None:  # fmt: skip
    """Measure Lyapunov exponents against spectral radius, per step and to base e."""
    preset = parc.preset(name)
    settings = preset.settings.replace(**_drop_unset(changes))
    recordings = None if mode == "free" else preset.recordings()
    scan = parc.lyapunov(radii, mode, settings, recordings, gain=gain, count=count, steps=steps)
    if as_json:
        provenance = build_provenance(settings.seed, settings, hash_recordings(recordings or ()))
        _print_json(scan.as_dict() | {"provenance": provenance})
        return
    click.echo(f"{'ρ':>8}  {'saturated':>9}  {mode} exponent")
    for index, radius in enumerate(scan.radii):
        exponents = "  ".join(f"{exponent:+.4f}" for exponent in scan.spectra[index])
        warning = "" if scan.measured.has_converged[index] else ", not converged"
        status = f"± {scan.measured.standard_error[index]:.4f}{warning}"
        click.echo(f"{radius:8.4g}  {scan.saturation[index]:9.1%}  {exponents}  ({status})")
    if scan.note:
        click.echo(scan.note)


@click.command(cls=ParcCommand)
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=_INPUT_PATH)
@_range_option(required=True)
@click.option(
    "--second",
    nargs=2,
    type=float,
    metavar="START END",
    help="With two parameters, the second one's values at the two ends of the range.",
)
@_list_option("--parameters", help="The parameter's value in each file.")
@click.option(
    "--parameter-from",
    metavar="NAME",
    help="The column, metadata entry or part of the file names that holds the parameter.",
)
@_column_option
@_dt_option
@_add_choice_options(*CHOICES)
@_list_option("--hold-out", help="Recorded values to exclude from training and compare with.")
@click.option(
    "--parameter-error",
    type=float,
    metavar="SD",
    help="The standard deviation of the logged parameter.  [default: estimated]",
)
@click.option(
    "--frequency-band",
    nargs=2,
    type=float,
    metavar="LOW HIGH",
    help="Analyse only the modes between these frequencies.  [default: all]",
)
@click.option("--seed", default=0, show_default=True, help="Seeds the reservoirs.")
@click.option("--report", type=_OUTPUT_PATH, help="Write a self-contained HTML report here.")
@click.option("--model", type=_OUTPUT_PATH, help="Write the model here, as .npz.")
@_json_option
def forecast(
    files: tuple[Path, ...], bounds: tuple[float, float], parameters: tuple[float, ...],
    columns: tuple[tuple[str, str], ...], seed: int, report: Path | None, model: Path | None,
    second: tuple[float, float] | None, hold_out: tuple[float, ...], as_json: bool,
    parameter_error: float | None, frequency_band: tuple[float, float] | None, **choices: Any,
) -> None:  # fmt: skip
    """Forecast the nearest transitions from your own recordings."""
    for output in filter(None, (report, model)):
        if not output.parent.is_dir() or output.resolve() in map(Path.resolve, files):
            raise ParcError(f"Cannot write {output}: its directory is missing, or it is an input.")
    options = ReadOptions(parameters or None, columns=dict(columns), **choices)
    reading = interpret_tables(open_files(files, options.decimal), options)
    if not as_json:
        click.echo(f"{reading}\n")
    path = list(zip(bounds, second, strict=True)) if second else bounds
    result = parc.forecast(
        reading, path, parameter_error=parameter_error, frequency_band=frequency_band,
        hold_out=hold_out, seed=seed,
    )  # fmt: skip
    if as_json:
        inputs = {"columns": reading.roles, "files": reading.files, "reading_notes": reading.notes}
        _print_json(result.as_dict() | inputs)
    else:
        click.echo(result)
    if model and result.model:
        parc.save(result.model, model, bounds=bounds)
    elif model:
        click.echo(f"No model learned these data, so {model} was not written.", err=True)
    if report:
        with write_atomically(report) as file:
            file.write(render_report(Findings.from_forecast(result, reading)).encode())


@click.command(cls=ParcCommand)
@click.argument("file", type=_INPUT_PATH)
@click.option("--record", metavar="NAME", help="The record, or the variable of a single record.")
@click.option("--until", type=float, help="Drop the samples after this time or year.")
@_column_option
@_dt_option
@_add_choice_options("decimal", "time_format")
@click.option("--seed", default=0, show_default=True, help="Seeds the surrogates.")
@_json_option
def watch(
    file: Path, record: str | None, until: float | None, columns: tuple[tuple[str, str], ...],
    seed: int, as_json: bool, **choices: Any,
) -> None:  # fmt: skip
    """Test one drifting series for critical slowing down."""
    options = ReadOptions(columns=dict(columns), **choices)
    records = RecordSet.from_tables(open_files([file], options.decimal), options)
    timeline = records.build_timeline(record)
    result = parc.watch(timeline if until is None else timeline.truncate(until), seed=seed)
    if as_json:
        _print_json(result.as_dict())
        return
    for row in result.timeline.summarize():
        click.echo("  ".join(f"{cell:<12}" for cell in row))
    click.echo(f"\n{result}")
