"""The tensors of a checkpoint, from its safetensors headers alone."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from abtest.artifacts.checkpoint import Checkpoint
from abtest.errors import InputError

FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64"}

_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_Size = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[_Size, ...]
    data_offsets: tuple[_Size, _Size]


class TensorInfo(msgspec.Struct, frozen=True, gc=False):
    file: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    size: int
    """In bytes."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def read_headers(checkpoint: Checkpoint) -> dict[str, TensorInfo]:
    with ThreadPoolExecutor(8) as pool:
        headers = list(pool.map(partial(_header, checkpoint), checkpoint.weight_files))
    return {name: tensor for header in headers for name, tensor in header.items()}


def read_values(checkpoint: Checkpoint, tensor: TensorInfo, first: int, count: int) -> NDArray[Any]:
    import ml_dtypes  # noqa: F401  (it teaches numpy bfloat16, and takes half a second)

    dtype = np.dtype(FLOATS[tensor.dtype])
    data = checkpoint.read(tensor.file, tensor.start + first * dtype.itemsize, count * dtype.itemsize)
    return np.frombuffer(data, dtype)


def _header(checkpoint: Checkpoint, file: str) -> dict[str, TensorInfo]:
    broken = f"{checkpoint.name}/{file} is not a whole safetensors file"
    length = int.from_bytes(checkpoint.read(file, 0, 8), "little")
    if not 0 < length <= min(_MAX_HEADER_BYTES, checkpoint.sizes[file] - 8):
        raise InputError(f"{broken}\n  If it is a Git LFS pointer, run `git lfs pull`.")
    try:
        raw = msgspec.json.decode(checkpoint.read(file, 8, length), type=dict[str, msgspec.Raw])
        raw.pop("__metadata__", None)
        decode = msgspec.json.Decoder(_Entry).decode
        entries = {name: decode(entry) for name, entry in raw.items()}
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{broken}: {error}") from None
    if any(8 + length + entry.data_offsets[1] > checkpoint.sizes[file] for entry in entries.values()):
        raise InputError(f"{broken}: it is cut short")
    return {
        name: TensorInfo(
            file,
            entry.dtype,
            entry.shape,
            8 + length + entry.data_offsets[0],
            entry.data_offsets[1] - entry.data_offsets[0],
        )
        for name, entry in entries.items()
    }
