"""The commands that plan and run an experiment."""

from pathlib import Path
from typing import Annotated

import typer

from abtest import api
from abtest.cli.app import Address, AsJson, Experiment, Gate, app
from abtest.cli.display import RECORDS_KEPT, display
from abtest.cli.outcome import conclude, print_json, print_summary
from abtest.errors import InputError
from abtest.text import json_line, printable


@app.command()
def init(target: Annotated[Path, typer.Argument(help="A folder, or a .yaml file.")] = Path()) -> None:
    """Write a starting experiment."""
    experiment = api.init(target)
    print(f"Wrote {experiment} and its requests. Next: abtest run {experiment}")


@app.command()
def schema() -> None:
    """Print the experiment file's JSON Schema, for editors."""
    print_json(api.schema())


@app.command()
def plan(experiment: Experiment, json: AsJson = False) -> None:
    """Say what differs between arms, what they need and what can be detected. Needs no GPU or weights."""
    from abtest.reporting.plan import render_plan

    with display() as progress:
        found = api.plan(experiment, progress=progress)
    if json:
        print_json(found)
    else:
        print(printable(render_plan(found)))
    if unfit := [name for name, arm in found.arms.items() if arm.problems]:
        raise InputError(f"{experiment}: as asked, these arms cannot be served: {', '.join(unfit)}")


@app.command()
def lock(experiment: Experiment, json: AsJson = False) -> None:
    """Pin the experiment, and write EXP.lock beside it."""
    with display() as progress:
        path = api.lock(experiment, progress=progress)
    print(json_line({"lock": str(path)}) if json else f"Wrote {path}")


@app.command()
def run(
    experiment: Experiment,
    out: Annotated[
        Path | None, typer.Option(help="A new folder, or the folder or MLflow id of a run to resume.")
    ] = None,
    address: Address = None,
    gate: Gate = False,
    json: AsJson = False,
) -> None:
    """Lock, launch, collect, judge, compare and publish."""
    with display(RECORDS_KEPT) as progress:
        summary = api.run(experiment, out=out, address=address, gate=gate, progress=progress)
    print_summary(summary, json)
    conclude(summary, gate, f"use --out {out or summary.folder}")


@app.command()
def submit(
    experiment: Experiment,
    address: Annotated[str, typer.Option(help="The Ray dashboard's URL.")],
    out: Annotated[str | None, typer.Option(help="The MLflow id of a run to resume.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "--no-wait", help="Return once the job is submitted.")] = False,
    cluster_tracking_uri: Annotated[
        str | None,
        typer.Option(help="MLflow's address inside the cluster, if MLFLOW_TRACKING_URI does not work there."),
    ] = None,
    gate: Gate = False,
    json: AsJson = False,
) -> None:
    """Run the experiment as a Ray job that outlives this terminal."""
    with display() as progress:
        job = api.submit(
            experiment, address, out=out, gate=gate, cluster_tracking_uri=cluster_tracking_uri, progress=progress
        )
    links = f"Ray job {job.id}: {job.link}\nMLflow run {job.mlflow.run_id}: {job.mlflow.link or job.mlflow.uri}"
    if detach:
        print(json_line({"job": job.id, "job_link": job.link, "mlflow": job.mlflow}) if json else links)
        return
    with display(
        f"no longer following, which does not stop the job. Later: abtest report {job.mlflow.run_id}"
    ) as progress:
        progress.say(links)
        status = job.wait(progress)
    if summary := job.summary():
        print_summary(summary, json)
        if not json:
            print(f"To fetch the records and the report: abtest report {job.mlflow.run_id}")
    raise typer.Exit(status)
