"""Writing a file so that a crash cannot spoil it, and reading one that carries a version."""

import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

Content = TypeVar("Content")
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


def read_recording(
    path: File, kind: str, newest: int, build: Callable[[dict[str, Any]], Content]
) -> Content:
    """What `build` makes of a JSON file of the format "dnnkit `kind`", up to version `newest`."""
    file = Path(path).expanduser()
    try:
        content = json.loads(file.read_bytes())
        if content["format"] != f"dnnkit {kind}":
            raise ValueError(f"its format is {content['format']!r}")
        if content["version"] <= newest:
            return build(content)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{file} is not a recording of {kind}: {reason}") from None
    raise ValueError(f"{file} was recorded by a newer dnnkit; upgrade to read it")
