"""Read an experiment file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from abtest.errors import InputError
from abtest.files import read_text
from abtest.spec.document import Document
from abtest.spec.experiment import Experiment
from abtest.spec.mitigations import Mitigations
from abtest.spec.section import NAME_PATTERN, suggestion

MAX_CHARACTERS = 2**20


class ExperimentFile:
    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path = path
        self.folder = path.absolute().parent
        self.lock_path = path.with_suffix(".lock")
        self.text = read_text(path, MAX_CHARACTERS) if text is None else text
        self.moved: dict[str, Path] = {}
        """Where the files that it names are, once they have travelled with a job."""
        document = Document(path, self.text)
        self.at = document.at
        if not isinstance(document.value, dict):
            raise InputError(f"{path}: not an experiment\n  `abtest init` writes one to start from.")
        try:
            self.experiment = Experiment.model_validate({"name": path.stem} | document.value)
        except ValidationError as error:
            keys, message = _describe(error.errors()[0])
            raise InputError(f"{self.at(*keys)}: {message}") from None

    def find(self, name: str) -> Path:
        return self.moved.get(name) or self.path.parent / Path(name).expanduser()

    @contextmanager
    def blame(self, *keys: str | int) -> Iterator[None]:
        """Put this key's place in front of any input error raised inside."""
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.at(*keys)}: {error}") from None


def read_mitigations(text: str | None) -> Mitigations:
    """From a command line: names and settings as in a file, without the brackets, or EXP.yaml:ARM."""
    path, _, arm = (text or "").rpartition(":")
    if path.endswith((".yaml", ".yml")):
        arms = ExperimentFile(Path(path)).experiment.arms
        if arm not in arms:
            raise InputError(f'{path} has no arm "{arm}"\n  {suggestion(arm, arms)}')
        return arms[arm].mitigations
    try:
        return Mitigations.model_validate(Document(Path("--mitigations"), f"[{(text or '').strip('[]')}]").value)
    except ValidationError as error:
        raise InputError(f"--mitigations: {_describe(error.errors()[0])[1]}") from None


def _describe(error: ErrorDetails) -> tuple[list[str | int], str]:
    # The offending value is never quoted: it may be a secret.
    context = error.get("ctx", {})
    keys = [key for key in error["loc"] if key != "[key]"]
    message = error["msg"].removeprefix("Value error, ").replace("Input should be", "should be")
    if error["type"] == "at_key":
        keys.append(context["key"])
    elif error["type"] == "missing":
        message = "is required"
    elif error["type"] in ("model_type", "dict_type"):
        message = "should be a mapping of keys to values"
    elif context.get("pattern") == NAME_PATTERN:
        message = (
            "a name has at most 64 letters, digits, dots, dashes and underscores, and begins with a letter or digit"
        )
    return keys, f"{'.'.join(map(str, keys))}: {message}"
