"""Files of named arrays, in the safetensors format: a JSON header, then bytes, and never code."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from dnnkit._util.files import File, write_whole


def write_arrays(
    path: File, arrays: dict[str, np.ndarray], metadata: dict[str, str], keep_old: bool = False
) -> Path | None:
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return write_whole(path, safetensors.numpy.save(packed, metadata), "safetensors", keep_old)


def format_of(path: File) -> str:
    """The "format" in a file's metadata. It is empty if there is none, or the file is damaged."""
    try:
        with safetensors.safe_open(Path(path).expanduser(), "numpy") as file:
            return (file.metadata() or {}).get("format", "")
    except safetensors.SafetensorError:
        return ""


def read_arrays(path: File) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata. The header is first checked against the file's size."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file at {path.absolute()}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # or a strange dtype
        raise ValueError(f"{path} is damaged, or is not a safetensors file ({error})") from None
