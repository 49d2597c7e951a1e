"""The scripted server as an engine that abtest launches. Its environment tells it how to misbehave."""

import argparse
import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

from aiohttp import web

from tests.support.scripted import ScriptedServer, failing

MARK = "scripted-engine-child"


def install(folder):
    """An interpreter in which `vllm` is this module."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "outer.pth").write_text(f"{sysconfig.get_path('purelib')}\n{Path(__file__).parents[2]}\n")
    (packages / "vllm-0.36.0.dist-info").mkdir()
    (packages / "vllm-0.36.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.36.0\n")
    (packages / "vllm/entrypoints/cli").mkdir(parents=True)
    (packages / "vllm/entrypoints/cli/main.py").write_text("from tests.support.scripted_engine import main\nmain()\n")
    return folder / "bin/python"


def meet(flags):
    """As in a real engine, the leader serves only once every other rank has joined it."""
    address = flags.master_addr, int(flags.master_port)
    if not flags.headless:
        with socket.create_server(address) as leader:
            for _ in range(int(flags.nnodes) - 1):
                leader.accept()[0].close()
        return
    while True:
        with contextlib.suppress(ConnectionError), socket.create_connection(address):
            return
        time.sleep(0.05)


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--host", "--port", "--served-model-name", "--nnodes", "--master-addr", "--master-port"):
        parser.add_argument(flag)
    parser.add_argument("--headless", action="store_true")
    flags, _ = parser.parse_known_args()
    setting = os.environ.get
    print("arguments:", *sys.argv[1:])
    print("environment:", dict(os.environ), flush=True)
    # Like an engine's workers, and worse: it leaves the process group.
    subprocess.Popen(["setsid", "sh", "-c", f"sleep 3600; : {MARK} {sys.prefix}"])
    if problem := setting("FAIL_TO_LOAD"):
        raise ValueError(problem)
    if folder := setting("AWAIT_A_SECOND_SERVER_IN"):
        Path(folder, flags.served_model_name).touch()
        while len(list(Path(folder).iterdir())) < 2:
            time.sleep(0.05)
    if flags.nnodes:
        meet(flags)
    if flags.headless:
        time.sleep(3600)
    judge = failing(float(setting("FAILURE_RATE", 0)), setting("SALT", 0))

    async def script(body):
        await asyncio.sleep(0.25 if Path(setting("SLOW_WHILE", "/none")).exists() else float(setting("DELAY", 0.001)))
        if len(server.bodies) > int(setting("DIE_AFTER", 10**9)):
            print("RuntimeError: planted crash")
            os._exit(9)
        return judge(body)

    def reply(content):
        async def handle(request):
            return web.json_response(content)

        return handle

    server = ScriptedServer(script, model=flags.served_model_name)
    cache = {"cache_dtype": "fp8" if "fp8-" in sys.argv[2] and setting("KV_FOLLOWS_WEIGHTS") else "bfloat16"}
    server.app.add_routes(
        [
            web.get("/health", reply({})),
            web.get("/version", reply({"version": "0.36.0"})),
            web.get("/server_info", reply({"vllm_config": {"cache_config": cache}})),
            web.post("/reset_prefix_cache", reply({"success": True})),
        ]
    )
    web.run_app(server.app, host=flags.host, port=int(flags.port), access_log=None, shutdown_timeout=0.1)
