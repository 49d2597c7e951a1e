"""What travels with a Ray job, besides abtest itself."""

import shutil
from pathlib import Path

import msgspec
from cryptography.fernet import Fernet

from abtest.spec.file import ExperimentFile

KEY_VARIABLE = "ABTEST_SHIPMENT_KEY"

_SEALED = "shipment.sealed"
_LOCK = "experiment.lock"


class Shipment(msgspec.Struct, frozen=True):
    """Encrypted, as Ray keeps a job's files on its nodes' disks. Only the key goes into the job's metadata."""

    path: str
    """Of the experiment, on the machine that submitted it. Folders that it names must be there on the nodes too."""
    text: str
    environment: dict[str, str]
    run: str
    """The MLflow id under which the results are kept."""
    gate: bool

    def pack(self, file: ExperimentFile, folder: Path) -> str:
        """Returns the key."""
        for name, shipped in _file_names(file).items():
            (folder / shipped).parent.mkdir()
            shutil.copyfile(file.find(name), folder / shipped)
        if file.lock_path.exists():
            shutil.copyfile(file.lock_path, folder / _LOCK)
        key = Fernet.generate_key()
        (folder / _SEALED).write_bytes(Fernet(key).encrypt(msgspec.json.encode(self)))
        return key.decode()


def unpack(folder: Path, key: str) -> tuple[Shipment, ExperimentFile]:
    shipment = msgspec.json.decode(Fernet(key).decrypt((folder / _SEALED).read_bytes()), type=Shipment)
    file = ExperimentFile(Path(shipment.path), shipment.text)
    file.lock_path = folder / _LOCK
    file.moved = {name: folder / shipped for name, shipped in _file_names(file).items()}
    return shipment, file


def _file_names(file: ExperimentFile) -> dict[str, str]:
    # Each keeps its own name, from which its cases take their ids.
    names = dict.fromkeys(workload.requests for workload in file.experiment.workload if workload.requests)
    return {name: f"requests-{number}/{Path(name).name}" for number, name in enumerate(names)}
