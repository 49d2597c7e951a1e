"""The application, and the options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

from abtest.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Experiment = Annotated[Path, typer.Argument(metavar="EXP.yaml", help="The experiment file.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder or MLflow id.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster that this machine is part of.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Gate = Annotated[
    bool,
    typer.Option("--gate", help="Exit with 3 unless every arm is shown to be within the margin, or better."),
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"abtest {__version__}")
        raise typer.Exit


@app.callback()
def abtest(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out whether quantization, runtime, prompt or load breaks DeepSeek-V4 tool calls."""
