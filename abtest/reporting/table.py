"""A run's trials as a table: in memory, as Parquet or as CSV."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from abtest.analysis.ruling import BOUNDARIES, name_of
from abtest.analysis.tally import Tally
from abtest.analysis.verdict import ERROR, INVALID, VALID
from abtest.errors import InputError
from abtest.files import replacing
from abtest.records.folder import RunFolder
from abtest.records.trial import Trial
from abtest.text import printable

_TEXT, _COUNT, _REAL = pa.large_string(), pa.int64(), pa.float64()
_SCHEMA = pa.schema(
    {"trial": _TEXT, "arm": _TEXT, "load": _TEXT, "index": _COUNT, "case": _TEXT, "seed": _COUNT}
    | {"valid": pa.bool_(), "finding": _TEXT, "boundary": _TEXT, "valid_after_repair": pa.bool_(), "error": _TEXT}
    | {"server": _COUNT, "order": _COUNT, "sent": pa.timestamp("us", "UTC"), "seconds": _REAL, "first_token": _REAL}
    | {"in_flight": _COUNT, "requests": _COUNT, "output_tokens": _COUNT, "cached_tokens": _COUNT}
    | {"finish_reason": _TEXT, "text": _TEXT}
)
_BATCH_ROWS = 4096
_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|\t")


def trial_table(run: RunFolder) -> pa.Table:
    return pa.Table.from_batches(_batches(run, for_a_spreadsheet=False), _SCHEMA)


def write_table(run: RunFolder, path: Path) -> None:
    kind = path.suffix.lower()
    if kind not in (".csv", ".parquet"):
        raise InputError(f"{path}: the name must end in .parquet or .csv")
    writer = pyarrow.csv.CSVWriter if kind == ".csv" else pyarrow.parquet.ParquetWriter
    with replacing(path) as file, writer(file, _SCHEMA) as table:
        for batch in _batches(run, for_a_spreadsheet=kind == ".csv"):
            table.write_batch(batch)


def _batches(run: RunFolder, for_a_spreadsheet: bool) -> Iterator[pa.RecordBatch]:
    tally = Tally.of(run)
    columns = {
        (arm, load): (tally.outcomes(arm, load), tally.outcomes(arm, load, "repaired"), table["boundary"])
        for (arm, load), table in tally.tables.items()
    }
    # A run that is going on may have grown since it was judged.
    trials = islice(run.trials(), tally.done.total())
    rows = (_row(trial, *(column.item(trial.index) for column in columns[trial.arm, trial.load])) for trial in trials)
    while batch := list(islice(rows, _BATCH_ROWS)):
        arrays = [
            pa.array(list(map(_inert, values)) if for_a_spreadsheet and type == _TEXT else values, type)
            for values, type in zip(zip(*batch, strict=True), _SCHEMA.types, strict=True)
        ]
        yield pa.RecordBatch.from_arrays(arrays, schema=_SCHEMA)


def _row(trial: Trial, first: int, repaired: int, boundary: int) -> tuple[Any, ...]:
    completion = trial.completion
    return (
        *(trial.id, trial.arm, trial.load, trial.index, trial.case, trial.seed),
        None if first == ERROR else first == VALID,
        name_of(first) if first >= INVALID else None,
        BOUNDARIES[boundary],
        None if repaired == ERROR else repaired == VALID,
        *(trial.error, trial.server, trial.order, round(trial.sent * 1e6), trial.seconds),
        completion and completion.first_token,
        *(trial.in_flight, len(trial.completions), trial.output_tokens),
        *((completion.cached_tokens, completion.finish_reason, completion.shown) if completion else (None,) * 3),
    )


def _inert(text: str | None) -> str | None:
    """A spreadsheet runs a cell that looks like a formula, unless it begins with an apostrophe."""
    return text and printable("'" + text if _FORMULA.match(text) else text)
