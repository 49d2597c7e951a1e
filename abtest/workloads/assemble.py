"""An experiment's cases."""

from collections.abc import Iterator

from msgspec.structs import replace

from abtest.errors import InputError
from abtest.spec.file import ExperimentFile
from abtest.workloads.case import Case
from abtest.workloads.requests import read_requests
from abtest.workloads.suites import SUITES
from abtest.workloads.suites.parts import Measure, Order


def assemble(file: ExperimentFile, measure: Measure) -> list[Case]:
    cases: list[Case] = []
    places: dict[str, str] = {}
    for number, workload in enumerate(file.experiment.workload):
        for place, case in requests_of(file, number) if workload.requests else _suite(file, number, measure):
            if case.id in places:
                raise InputError(f'{place}: the id "{case.id}" is already used at {places[case.id]}')
            places[case.id] = place
            cases.append(replace(case, turns=workload.turns or case.turns))
    return cases


def requests_of(file: ExperimentFile, number: int) -> list[tuple[str, Case]]:
    path = file.find(str(file.experiment.workload[number].requests))
    if not path.is_file():
        raise InputError(f"{file.at('workload', number)}: there is no file {path}")
    if not (cases := list(read_requests(path))):
        raise InputError(f"{path}: it holds no requests to a chat or Responses route")
    return cases


def _suite(file: ExperimentFile, number: int, measure: Measure) -> Iterator[tuple[str, Case]]:
    workloads = file.experiment.workload
    name = str(workloads[number].suite)
    earlier = sum(workload.suite == name for workload in workloads[:number])
    with file.blame("workload", number):
        cases = list(SUITES[name](Order(workloads[number], file.experiment.seed, measure)))
    for case in cases:
        yield file.at("workload", number), replace(case, id=f"{name}{f'.{earlier + 1}' if earlier else ''}/{case.id}")
