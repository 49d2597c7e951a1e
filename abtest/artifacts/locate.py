"""From an artifact's name to its checkpoint."""

from pathlib import Path

from abtest.artifacts.checkpoint import Checkpoint, LocalCheckpoint


def is_folder(source: str, base: Path) -> bool:
    return source.startswith((".", "/", "~")) or (base / source).is_dir()


def locate(source: str, base: Path, commit: str | None = None) -> Checkpoint:
    """A folder is relative to `base`. A locked `commit` overrides the revision in `source`."""
    if commit is None and is_folder(source, base):
        return LocalCheckpoint(base / Path(source).expanduser())
    from abtest.artifacts.hub import HubCheckpoint

    repo, _, revision = source.partition("@")
    return HubCheckpoint(repo, commit or revision or "main")
