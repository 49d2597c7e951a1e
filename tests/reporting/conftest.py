import random

import pytest
from aiohttp import web

import abtest
from tests.support.completions import GOOD, HOSTILE, block, invoke, request


def misbehaves(body):
    ways = [HOSTILE, block(invoke("bash", command=HOSTILE)), web.Response(status=500, text=HOSTILE), GOOD]
    return random.Random(body["seed"]).choices(ways, [7, 7, 1, 5])[0]


@pytest.fixture
def hostile_run(serve, endpoints):
    """Arm b fails in three ways, and everything that a user or a server can word is hostile."""

    def run(**settings):
        requests = [request(HOSTILE, id=f"{HOSTILE} {n}", axes={HOSTILE: f"{HOSTILE} {n % 2}"}) for n in range(4)]
        settings = {"requests": requests, "trials": 100} | settings
        return abtest.run(endpoints(serve(), serve(misbehaves), **settings), out="run")

    return run


@pytest.fixture
def client():
    import mlflow

    return mlflow.MlflowClient()
