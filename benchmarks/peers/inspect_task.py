"""For Inspect AI: send each line's text, and score nothing."""

from inspect_ai import Task, dataset, solver, task


@task
def send_all(file):
    return Task(dataset.json_dataset(file, dataset.FieldSpec(input="text")), solver=solver.generate())
