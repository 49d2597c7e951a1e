"""For Inspect AI: send each line's text, and score nothing."""

import inspect_ai
from inspect_ai import dataset, solver


@inspect_ai.task
def send_all(file):
    return inspect_ai.Task(dataset.json_dataset(file, dataset.FieldSpec(input="text")), solver=solver.generate())
