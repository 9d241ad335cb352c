"""The `parc-dash` command. It loads nothing numerical until one of its commands is named."""

import io
import sys
from typing import Any

import click

from parc_dash.provenance import VERSION
lazy from parc_dash import commands

COMMAND_SUMMARIES = {
    "serve": "Serve the app.",
    "forecast": "Forecast transitions from your own recordings.",
    "watch": "Look for a warning in one drifting series.",
    "analyze": "Train on a preset or on equations, and find transitions.",
    "lyapunov": "Measure Lyapunov exponents against spectral radius.",
}


class LazyGroup(click.Group):
    """The commands, whose Greek letters must survive being sent to a file under any code page."""

    def main(self, *args: Any, **options: Any) -> Any:
        """Run a command."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return their names."""
        return list(COMMAND_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Load one."""
        return getattr(commands, cmd_name) if cmd_name in COMMAND_SUMMARIES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List them without loading them."""
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMAND_SUMMARIES.items()))


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION)
@click.pass_context
def main(context: click.Context) -> None:
    """Predict critical transitions with a reservoir computer. With no command, serve the app."""
    if context.invoked_subcommand is None:
        commands.serve.main([], standalone_mode=True)
