"""Input past a limit, under a cap on memory and time."""

import asyncio
import resource
import shutil
from pathlib import Path

import pytest
from aiohttp import web

pytestmark = pytest.mark.slow

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


@pytest.fixture
def capped(cli):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30))

    return lambda *arguments: cli(*arguments, timeout=60, preexec_fn=cap)


def endless(path, start=b""):
    """Ten gigabytes with no line break, which take no room on disk."""
    with Path(path).open("wb") as file:
        file.write(start)
        file.truncate(10**10)


@pytest.mark.parametrize(
    ("command", "content", "reason"),
    [
        ("plan", BOMB, "aliases expand to over 100,000 values"),
        ("plan", "a: &a [*a]", "32 levels"),
        ("plan", "a: " + "[" * 100_000, "nested over 32 deep"),
        ("plan", None, "larger than the limit of 1 MiB"),
        ("judge", "[" * 100_000, "nested too deeply"),
        ("judge", None, "over the limit of 256 MiB"),
    ],
    ids=range(6),
)
def test_a_file_past_a_limit_is_refused(capped, command, content, reason):
    Path("input").write_text(content) if content else endless("input", b"{")
    result = capped(command, "input")
    assert (result.returncode, reason in result.stderr, "input" in result.stderr) == (2, True, True), result.stderr


@pytest.mark.parametrize("name", ["trials.jsonl", "experiment.lock"])
def test_an_endless_record_is_refused(capped, data, name):
    endless(shutil.copytree(data / "format-1/run", Path("run")) / name)
    result = capped("show", "run")
    assert (result.returncode, "256 MiB" in result.stderr, name in result.stderr) == (2, True, True), result.stderr


@pytest.mark.parametrize(
    ("chunk", "pause", "error"), [(b" " * 2**20, 0, "over the limit"), (b" ", 0.05, "timed out")], ids=["huge", "slow"]
)
def test_a_reply_without_end_is_an_error(capped, serve, endpoints, chunk, pause, error):
    async def chunks():
        while True:
            yield chunk
            await asyncio.sleep(pause)

    server = serve(lambda body: web.Response(body=chunks()))
    result = capped("run", endpoints(server, trials=16, load=16, request_timeout=1 if pause else 50))
    assert result.returncode == 0, result.stderr
    assert "16 errors: " in result.stdout
    assert error in result.stdout
