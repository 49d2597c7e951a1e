"""The commands that look into failures."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from abtest import api
from abtest.cli.app import Address, AsJson, Run, app
from abtest.cli.display import display
from abtest.cli.outcome import print_json
from abtest.text import json_line, printable


@app.command()
def reproduce(
    run: Run,
    trial: Annotated[str | None, typer.Argument(help="ARM/LOAD/INDEX. By default, the worst arm and load.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where to write the bundle. By default, in the run's folder.")
    ] = None,
    address: Address = None,
    budget: Annotated[int, typer.Option(min=200, help="The most requests to send.")] = 4000,
    launches: Annotated[int, typer.Option(min=1, help="The most servers to start.")] = 10,
    flags: Annotated[bool, typer.Option("--flags", help="Also find the flags that matter.")] = False,
    json: AsJson = False,
) -> None:
    """Replay a failure, shrink it, and write a bundle for a bug report."""
    with display() as progress:
        found = api.reproduce(
            run, trial, out=out, address=address, budget=budget, launches=launches, flags=flags, progress=progress
        )
    if json:
        print_json(found)
    else:
        bundle = f"\nBundle: {found.bundle}. It contains your prompts." * bool(found.bundle)
        print(printable(f"{found.answer}\n\nIt took {found.requests:,} requests on {found.launches} servers.{bundle}"))


@app.command()
def judge(
    file: Annotated[Path, typer.Argument(help="JSONL with raw and tools on each line.")], json: AsJson = False
) -> None:
    """Judge completions captured elsewhere."""
    counts: Counter[str] = Counter()
    for id, judgment in api.judge(file):
        counts[judgment.finding or "valid"] += 1
        if json:
            line = {"id": id, "valid": judgment.valid, "finding": judgment.finding}
            print(json_line(line | {"calls": judgment.calls, "findings": judgment.faults}))
        elif not judgment.valid:
            faults = (f"{f.finding} at {f.offset}" + (f" ({f.detail})" if f.detail else "") for f in judgment.faults)
            print(printable(f"{id}: {', '.join(faults)}"))
    if not json:
        valid = counts.pop("valid", 0)
        findings = "".join(f"\n  {finding} {count}" for finding, count in counts.most_common())
        print(f"{valid} of {valid + counts.total()} valid{findings}")


@app.command()
def diagnose(
    request: Annotated[Path, typer.Argument(help="A file with a request, or a proxy's recording.")],
    endpoint: Annotated[str | None, typer.Option(help="A server that already runs.")] = None,
    experiment: Annotated[Path | None, typer.Option(help="Launch an arm of this experiment instead.")] = None,
    arm: Annotated[str | None, typer.Option(help="By default the baseline.")] = None,
    case: Annotated[str | None, typer.Option(help="The id of one of the file's requests.")] = None,
    artifact: Annotated[
        str | None, typer.Option(help="The tokenizer's source, if the endpoint has no /detokenize.")
    ] = None,
    api_key_env: Annotated[str | None, typer.Option(help="The variable that holds the endpoint's key.")] = None,
    served_model: Annotated[str | None, typer.Option(help="Which of the endpoint's models to use.")] = None,
    repeats: Annotated[int, typer.Option(min=1, max=10_000, help="Requests for each way of sending.")] = 24,
    concurrency: Annotated[int, typer.Option(min=1, max=8192, help="Requests in flight, under load.")] = 8,
    out: Annotated[Path | None, typer.Option(help="Write a bundle for a bug report here.")] = None,
    address: Address = None,
    json: AsJson = False,
) -> None:
    """Name the first boundary at which a tool call goes wrong."""
    from abtest.diagnosis.conclusion import render_diagnosis

    with display() as progress:
        found = api.diagnose(
            request,
            endpoint=endpoint,
            experiment=experiment,
            arm=arm,
            case=case,
            artifact=artifact,
            api_key_env=api_key_env,
            served_model=served_model,
            repeats=repeats,
            concurrency=concurrency,
            out=out,
            address=address,
            progress=progress,
        )
    if json:
        print_json(found)
    else:
        print(printable(render_diagnosis(found)))


@app.command()
def parsers(
    source: Annotated[Path, typer.Argument(metavar="FILE|RUN", help="Completions as for judge, or a run.")],
    runtime: Annotated[list[str], typer.Option(help="Such as vllm==0.36.0. Give it once for each.")],
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    json: AsJson = False,
) -> None:
    """Put raw completions through engines' real parsers, with no weights."""
    from abtest.diagnosis.parsers import matrix

    with display() as progress:
        results = api.parsers(source, [*runtime, *(more or [])], progress=progress)
    print("\n".join(map(json_line, results)) if json else matrix(results))


@app.command()
def proxy(
    upstream: Annotated[str, typer.Option(help="The server's URL.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 takes any free one.")] = 8400,
    record: Annotated[Path, typer.Option("--record", "--out", help="The file to append turns to.")] = Path(
        "recording.jsonl"
    ),
    mitigations: Annotated[str | None, typer.Option(help='Such as "footer, retry: 2", or EXP.yaml:ARM.')] = None,
) -> None:
    """Sit between an agent and its server: record, check, and optionally defend."""
    with display() as progress, contextlib.suppress(KeyboardInterrupt):
        api.proxy(upstream, port=port, record=record, mitigations=mitigations, progress=progress)
