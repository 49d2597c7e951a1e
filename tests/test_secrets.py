"""A secret in every place that a user can put one, and then a search of everything that abtest wrote."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from abtest.secrets import redacted
from tests.support.completions import BAD, request

SECRET = "PLANTED"


def written(*outputs):
    inputs = {"exp.yaml", "capture.har", "requests.jsonl"}
    files = {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name not in inputs}
    files |= {" ".join(map(str, result.args[3:])): (result.stdout + result.stderr).encode() for result in outputs}
    return [name for name, content in files.items() if SECRET.encode() in content]


@pytest.mark.parametrize(
    "value",
    [
        {"HF_TOKEN": "hf_PLANTED"},
        {"accessToken": "PLANTED"},
        {"AWS_ACCESS_KEY_ID": "PLANTED"},
        {"SERVICE_PASSWORD": 12345678, "config": {"password": ["PLANTED"]}},
        {"proxy": "http://me:PLANTED@host/"},
        {"url": "https://host/file?a=1&X-Amz-Signature=PLANTED&b=2"},
        {"url": "https://host/v1?api_key=PLANTED"},
        {"OTEL_EXPORTER_OTLP_HEADERS": "team=a,Authorization=Bearer PLANTED"},
        {"arguments": ["--api-key", "PLANTED"]},
        {"headers": ["x-api-key: PLANTED"]},
        {"config": '{"endpoint": "s3", "secret_key": "PLANTED"}'},
    ],
)
def test_a_secret_is_redacted_however_it_is_written(value):
    assert not any(secret in json.dumps(redacted(value)) for secret in (SECRET, "12345678"))


def test_a_setting_is_not():
    settings = {
        "max-num-batched-tokens": "100000",
        "FUSION_PASS": "0",
        "config": '{"method": "mtp", "num_tokens": 100000}',
    }
    settings |= {"tokenizer-mode": "deepseek_v4", "url": "https://host/file?revision=abcdef1"}
    settings |= {"hf-overrides": {"image_token": 128803}, "mitigations": {"aliases": {"key": "pattern"}}}
    assert redacted(settings) == settings


@pytest.mark.ray
def test_no_output_of_a_launched_run_holds_a_secret(cli, experiment, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, f"{SECRET}-{name}")
    monkeypatch.setenv("FTP_PROXY", f"http://me:{SECRET}-proxy@127.0.0.1:9")
    headers = [{"name": "Authorization", "value": f"Bearer {SECRET}-har"}]
    body = json.dumps(request(api_key=f"{SECRET}-body", metadata={"token": f"{SECRET}-metadata"}))
    sent = {
        "method": "POST",
        "url": f"http://h/v1/chat/completions?key={SECRET}",
        "headers": headers,
        "cookies": headers,
    }
    Path("capture.har").write_text(json.dumps({"log": {"entries": [{"request": sent | {"postData": {"text": body}}}]}}))
    flags = {"cloud-api-key": f"{SECRET}-flag", "loader": {"password": f"{SECRET}-nested"}}
    flags |= {"traces": f"https://me:{SECRET}-url@h/?token={SECRET}-query", "extra": f'{{"secret": "{SECRET}-json"}}'}
    variables = {"MY_TOKEN": f"{SECRET}-env", "EXPORT_HEADERS": f"api-key={SECRET}-header", "FAILURE_RATE": "1"}
    arms = {"a": {}, "b": {"runtime": {"env": {"FAIL_TO_LOAD": "no access", "OTHER_KEY": f"{SECRET}-arm"}}}}
    runtime = {"flags": flags, "env": variables}
    path = experiment(arms, runtime=runtime, vary="runtime.env", workload={"requests": "capture.har"}, trials=8)
    outputs = [cli("plan", path), cli("lock", path), cli("run", path, "--out", "run"), cli("export", "run", "t.csv")]
    assert [result.returncode for result in outputs] == [0] * 4
    assert "--cloud-api-key <redacted>" in Path("run/logs/a-0.log").read_text()
    assert written(*outputs) == []


@pytest.mark.slow
def test_no_output_about_an_endpoint_holds_its_key(cli, serve, endpoints, monkeypatch):
    key = f"sk-{SECRET}"
    server = serve(
        lambda body: BAD if len(server.bodies) % 9 else web.Response(status=500, text=f"key {key}"), api_key=key
    )
    monkeypatch.setenv("KEY", key)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    Path("requests.jsonl").write_text(json.dumps(request(api_key=key)))
    outputs = [
        cli("diagnose", "requests.jsonl", "--endpoint", server.url, "--api-key-env", "KEY", "--out", "bundle"),
        cli("run", endpoints(server, api_key_env="KEY"), "--out", "run"),
        cli("reproduce", "run", "--budget", "200"),
        cli("show", "run"),
    ]
    assert [result.returncode for result in outputs] == [0] * 4
    outputs.append(cli("proxy", "--upstream", f"http://me:{key}@127.0.0.1:9/v1"))
    assert written(*outputs) == []
