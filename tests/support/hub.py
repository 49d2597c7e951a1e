"""A local mock of the Hugging Face Hub."""

import hashlib
import json
import re
import threading
from collections import Counter
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

PAGE = 20


@dataclass
class Weights:
    """A weight file too large to exist: `read(start, length)` makes up its bytes."""

    size: int
    sha256: str
    read: object


class MockHub:
    def __init__(self):
        self.commits, self.branches, self.refusals, self.requests = {}, {}, {}, []
        self.failures = Counter()  # how often the download of a file is yet to fail
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, repo, files, commit=None):
        if not isinstance(files, dict):
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in files.rglob("*.*")}
        commit = self.branches[repo] = commit or hashlib.sha1(repr((repo, len(self.commits))).encode()).hexdigest()
        self.commits[repo, commit] = {
            name: file if isinstance(file, Weights) else _whole(file) for name, file in files.items()
        }
        return commit

    def whole_downloads(self):
        return [
            path for method, path, ranged in self.requests if method == "GET" and "/resolve/" in path and not ranged
        ]

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


def _whole(content):
    return Weights(len(content), hashlib.sha256(content).hexdigest(), lambda start, length: content[start:][:length])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        self.hub.requests.append((self.command, url.path, "Range" in self.headers))
        route = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        repo, action, revision, name = re.fullmatch(route, unquote(url.path)).groups()
        status, code = self.hub.refusals.get(repo, (None, None))
        # A gated repo's metadata is public.
        if status and (code != "GatedRepo" or action == "resolve"):
            return self.reply(status, {}, {"X-Error-Code": code} if code else {})
        if repo not in self.hub.branches:
            return self.reply(401, {}, {"X-Error-Code": "RepoNotFound"})
        commit = self.hub.branches[repo] if revision in (None, "main") else revision
        if (files := self.hub.commits.get((repo, commit))) is None:
            return self.reply(404, {}, {"X-Error-Code": "RevisionNotFound"})
        if action == "tree":
            masked = {name: replace(file, sha256="*" * 64) for name, file in files.items()}
            return self.tree(masked if code == "GatedRepo" else files, url)
        if action == "resolve" and self.command == "GET" and self.hub.failures[name] and "Range" not in self.headers:
            self.hub.failures[name] -= 1
            return self.reply(400, {})
        if action == "resolve":
            return self.file(files.get(name), commit)
        return self.reply(200, {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files]})

    do_HEAD = do_GET

    def tree(self, files, url):
        first = int((re.findall(r"cursor=(\d+)", url.query) or [0])[0])
        entries = [
            {"type": "file", "path": name, "size": file.size, "oid": file.sha256[:40]}
            | (
                {"lfs": {"oid": file.sha256, "size": file.size, "pointerSize": 134}}
                if "safetensors" in name[-11:]
                else {}
            )
            for name, file in list(files.items())[first : first + PAGE]
        ]
        more = {"Link": f'<{self.hub.url}{url.path}?cursor={first + PAGE}>; rel="next"'}
        self.reply(200, entries, more if first + PAGE < len(files) else {})

    def file(self, file, commit):
        if file is None:
            return self.reply(404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{file.sha256}"'}
        if self.command == "HEAD":
            return self.reply(200, b"", headers | {"Content-Length": file.size})
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.reply(206, file.read(int(span[1]), int(span[2]) - int(span[1]) + 1), headers)
        return self.reply(200, file.read(0, file.size), headers)

    def reply(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
