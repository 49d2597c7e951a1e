"""An experiment's cases."""

from abtest.errors import InputError
from abtest.spec.file import ExperimentFile
from abtest.workloads.case import Case
from abtest.workloads.requests import read_requests


def assemble(file: ExperimentFile) -> list[Case]:
    cases: list[Case] = []
    places: dict[str, str] = {}
    for number, workload in enumerate(file.experiment.workload):
        path, before = file.find(workload.requests), len(cases)
        if not path.is_file():
            raise InputError(f"{file.at('workload', number)}: there is no file {path}")
        for place, case in read_requests(path):
            if case.id in places:
                raise InputError(f'{place}: the id "{case.id}" is already used at {places[case.id]}')
            places[case.id] = place
            cases.append(case)
        if len(cases) == before:
            raise InputError(f"{path}: it holds no requests")
    return cases
