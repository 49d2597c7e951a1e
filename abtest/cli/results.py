"""The commands that read a run."""

import contextlib
import os
import shutil
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from abtest import api
from abtest.cli.app import AsJson, Gate, Run, app
from abtest.cli.display import display
from abtest.cli.outcome import apply_gate, print_json, print_summary
from abtest.errors import InputError
from abtest.text import json_line, printable

AsMarkdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")]


@app.command()
def report(run: Run, gate: Gate = False, json: AsJson = False, markdown: AsMarkdown = False) -> None:
    """Judge and compare again from a run's records, write the report, and publish."""
    with display() as progress:
        summary = api.report(run, progress=progress)
    print_summary(summary, json, markdown)
    apply_gate(summary, gate)


@app.command()
def show(
    run: Run,
    trial: Annotated[str | None, typer.Argument(help="ARM/LOAD/INDEX.")] = None,
    arm: Annotated[str | None, typer.Option(help="List only this arm's.")] = None,
    load: Annotated[str | None, typer.Option(help="List only those under this load.")] = None,
    finding: Annotated[str | None, typer.Option(help="List only those with this finding, or error.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="The most to list. 0 lists all.")] = 50,
    json: AsJson = False,
) -> None:
    """List failing trials, or show one with the fault marked, beside its pair."""
    from abtest.reporting.exhibits import render_exhibit, render_list

    if trial is None:
        found = api.failures(run, arm=arm, load=load, finding=finding, limit=limit or None)
        print_json(found._asdict()) if json else print(printable(render_list(*found)))
    elif arm or load or finding:
        raise InputError("give a trial, or options that choose which to list, not both")
    elif json:
        print_json(api.show(run, trial))
    else:
        print(printable(render_exhibit(api.show(run, trial), shutil.get_terminal_size().columns)))


@app.command()
def export(
    run: Run, file: Annotated[Path, typer.Argument(help="A .parquet or .csv file.")], json: AsJson = False
) -> None:
    """Write a run's trials as a table."""
    path = api.export(run, file)
    print(json_line({"file": str(path)}) if json else printable(f"Wrote {path}"))


@app.command()
def compare(
    arms: Annotated[list[str], typer.Argument(metavar="RUN[:ARM]...", help="The first is the baseline.")],
    vary: Annotated[list[str] | None, typer.Option(help="What may differ. By default, artifact.")] = None,
    margin: Annotated[float | None, typer.Option(help="By default the first run's.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder for the comparison.")] = None,
    gate: Gate = False,
    json: AsJson = False,
    markdown: AsMarkdown = False,
) -> None:
    """Compare arms of different runs, through the same confound guard."""
    with display() as progress:
        summary = api.compare(*arms, vary=vary or ["artifact"], margin=margin, out=out, progress=progress)
    print_summary(summary, json, markdown)
    apply_gate(summary, gate)


@app.command()
def ui(
    run: Annotated[Path | None, typer.Argument(help="A run's folder or MLflow id. By default the latest.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="On 127.0.0.1. By default 5000, if free.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the link.")] = True,
    json: AsJson = False,
) -> None:
    """Open a run's charts in MLflow, and serve the local store until Ctrl-C."""
    import webbrowser

    from abtest.reporting.tracking.store import has_server

    with contextlib.suppress(KeyboardInterrupt), api.ui(run, port=port) as link:
        print(json_line({"link": link}) if json else printable(link), flush=True)
        # With no screen, a text browser would take over the terminal.
        if browser and (sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}):
            webbrowser.open(link)
        if not has_server():
            print("Serving until Ctrl-C.", file=sys.stderr)
            threading.Event().wait()
