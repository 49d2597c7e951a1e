"""A checkpoint on the Hugging Face Hub, at one commit."""

import re
from pathlib import Path

import huggingface_hub as hub
import msgspec
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

from abtest.artifacts.checkpoint import Checkpoint, LocalCheckpoint, is_served, is_weights, read_range
from abtest.artifacts.hashing import hash_file
from abtest.artifacts.hub_errors import explained
from abtest.environments.cache import cache_folder, digest
from abtest.errors import AbtestError
from abtest.files import write_atomically

_TIMEOUT_SECONDS = 60

# The library would otherwise call home once a day, and draw progress bars over ours.
hub.constants.HF_HUB_DISABLE_TELEMETRY = True
hub.utils.disable_progress_bars()


class _File(msgspec.Struct):
    size: int
    sha256: str | None
    """The Hub states it only for large files."""


class HubCheckpoint(Checkpoint):
    """What is read at a commit is kept, so a locked run needs the Hub only for files it does not have."""

    revision: str

    def __init__(self, repo: str, revision: str) -> None:
        self.name = repo
        with explained(repo, revision):
            self.revision = _commit(repo, revision)
            self._files = self._listing()
        self.sizes = {name: file.size for name, file in self._files.items()}

    def path(self, name: str) -> Path:
        with explained(self.name, self.revision):
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))

    def hashes(self, names: list[str]) -> dict[str, str]:
        return {name: self._files[name].sha256 or hash_file(self.path(name)) for name in sorted(names)}

    def folder(self) -> Path:
        # One of many large files may fail. Those that are complete are kept, so it is worth going on while any arrive.
        while missing := self._missing():
            try:
                with explained(self.name, self.revision):
                    hub.snapshot_download(self.name, revision=self.revision, allow_patterns=missing)
                break
            except AbtestError:
                if self._missing() == missing:
                    raise
        return self.path("config.json").parent

    def read(self, name: str, start: int, length: int) -> bytes:
        if local := _cached(self.name, self.revision, name):
            return read_range(local, start, length)
        kept = self._kept(name, start, length)
        if not kept.exists():
            write_atomically(kept, self._fetch(name, start, length))
        return kept.read_bytes()

    def _missing(self) -> list[str]:
        return [name for name in self.sizes if not _cached(self.name, self.revision, name)]

    def _fetch(self, name: str, start: int, length: int) -> bytes:
        url = hub.hf_hub_url(self.name, name, revision=self.revision)
        headers = build_hf_headers() | {"Range": f"bytes={start}-{start + length - 1}"}
        with (
            explained(self.name, self.revision),
            http_stream_backoff("GET", url, headers=headers, timeout=_TIMEOUT_SECONDS) as response,
        ):
            hf_raise_for_status(response)
            if response.status_code != 206:
                raise AbtestError(f"the Hub would not send only part of {self.name}/{name}")
            return response.read()

    def _listing(self) -> dict[str, _File]:
        kept = self._kept("listing")
        if kept.exists() and _are_real(files := msgspec.json.decode(kept.read_bytes(), type=dict[str, _File])):
            return files
        if hub.is_offline_mode() and (config := _cached(self.name, self.revision, "config.json")):
            return {name: _File(size, None) for name, size in LocalCheckpoint(config.parent).sizes.items()}
        entries = hub.HfApi().list_repo_tree(self.name, revision=self.revision, recursive=True)
        files = {
            entry.path: _File(entry.size, entry.lfs.sha256 if entry.lfs and is_weights(entry.path) else None)
            for entry in entries
            if isinstance(entry, hub.RepoFile) and is_served(entry.path)
        }
        if not _are_real(files):
            return {name: _File(file.size, None) for name, file in files.items()}
        write_atomically(kept, msgspec.json.encode(files))
        return files

    def _kept(self, *key: str | int) -> Path:
        return cache_folder("hub") / digest([self.name, self.revision, *key])


def _are_real(files: dict[str, _File]) -> bool:
    """The Hub masks the hashes of a gated repo for those who may not read it."""
    return all(re.fullmatch("[0-9a-f]{64}", file.sha256) for file in files.values() if file.sha256)


def _commit(repo: str, revision: str) -> str:
    if re.fullmatch("[0-9a-fA-F]{40}", revision):
        return revision.lower()
    # Downloads are by commit, so the library's cache does not learn where a branch was.
    last_seen = cache_folder("hub") / digest([repo, revision, "commit"])
    if hub.is_offline_mode() and last_seen.exists():
        return last_seen.read_text()
    if hub.is_offline_mode() and (config := _cached(repo, revision, "config.json")):
        return config.parent.name
    commit = str(hub.HfApi().model_info(repo, revision=revision, timeout=_TIMEOUT_SECONDS).sha)
    write_atomically(last_seen, commit.encode())
    return commit


def _cached(repo: str, revision: str, name: str) -> Path | None:
    path = hub.try_to_load_from_cache(repo, name, revision=revision)
    return Path(path) if isinstance(path, str) else None
