"""One engine process on this node."""

import os
import socket
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path

from abtest.collect.node import Prepared
from abtest.environments.process import GuardedProcess
from abtest.runtimes.command import inherited, server_command
from abtest.runtimes.engine import Engine, Role, Seat, Settings
from abtest.runtimes.logs import cause_in
from abtest.secrets import scrub, secret_values

_RECENT_CHARACTERS = 200_000


@dataclass(frozen=True)
class Launch(Role):
    prepared: Prepared
    settings: Settings
    """With their secrets, so never to be stored."""
    capture: str
    served_name: str
    gpus: int


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class EngineProcess:
    def __init__(self, engine: Engine, launch: Launch) -> None:
        self.port = free_port()
        self.choices: dict[str, str] = {}
        self.secrets = list(secret_values([launch.settings.flags, launch.settings.env, dict(os.environ)]))
        self._engine, self._recent, self._unread = engine, "", ""
        scratch = Path(tempfile.mkdtemp(prefix="abtest-"))
        python = launch.prepared.python
        role = {field.name: getattr(launch, field.name) for field in fields(Role)}
        seat = Seat(launch.prepared.model_folder, launch.served_name, self.port, scratch, launch.gpus, **role)
        arguments, env = server_command(engine, seat, launch.capture, launch.settings)
        # Engines call tools, such as ninja, that were installed beside them.
        path = {"PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)])}
        self.command = [scrub(part, self.secrets) for part in (str(python), *arguments)]
        self._process = GuardedProcess([str(python), *arguments], inherited(engine, os.environ) | path | env, scratch)

    def new_log(self) -> str:
        self._read(self._process.new_output())
        text, self._unread = self._unread, ""
        return text

    def why_ended(self) -> str | None:
        """None while it runs."""
        how = self._process.exit()
        self._read(self._process.new_output())
        if how is None:
            return None
        cause = cause_in(self._recent)
        return f"{cause} ({how})" if cause else how

    def stop(self) -> str:
        self._read(self._process.stop())
        return self._unread

    def _read(self, output: str) -> None:
        text = scrub(output, self.secrets)
        self._unread += text
        self._recent = (self._recent + text)[-_RECENT_CHARACTERS:]
        for choice, pattern in self._engine.logged_choices.items():
            if choice not in self.choices and (match := pattern.search(text)):
                self.choices[choice] = match[1]
