"""Files of named arrays, in the safetensors format: a JSON header, then bytes, and never code."""

import os
import uuid
from pathlib import Path
from typing import TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

File: TypeAlias = str | os.PathLike[str]


def write_whole(path: File, content: bytes) -> None:
    """Write beside the file and then rename, so that it is always either all old or all new."""
    path = check_destination(path)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def check_destination(path: File) -> Path:
    """Better to hear of a mistyped folder now than after an hour of training."""
    path = Path(path).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device; give the name of a file")
    if not os.access(path.parent, os.W_OK):
        raise OSError(f"cannot write {path}: its folder is missing or read-only")
    return path


def write_arrays(path: File, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_whole(path, safetensors.numpy.save(packed, metadata))


def read_arrays(path: File) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata. The header is held against the file's size before all else."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file at {path.absolute()}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # or a strange dtype
        raise ValueError(f"{path} is damaged, or is not a safetensors file ({error})") from None
