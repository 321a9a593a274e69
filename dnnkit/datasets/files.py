"""What the readers share: the size limit, and reading files that may be gzipped or damaged."""

import gzip
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

SIZE_LIMIT = 2 * 2**30  # bytes

_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)


def check_size(source: object, size: int) -> None:
    """Refuse data that would take `size` bytes, if that is over the limit."""
    if size > SIZE_LIMIT:
        raise ValueError(
            f"{source}: {size:,} bytes of data are over the limit of {SIZE_LIMIT / 2**30:g} GiB; "
            "use fewer or smaller images"
        )


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, unzipping a `.gz`, and put its name on any damage that reading runs into."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
            yield cast(IO[bytes], stream)
    except _DAMAGE as error:
        raise ValueError(f"{path} is cut short or damaged: {error}") from error


def read_rest(source: object, stream: IO[bytes], size: int) -> bytearray:
    """Read the rest of a stream, which its header says is `size` bytes.

    Memory is taken piece by piece as the bytes arrive, never on the header's word.
    """
    check_size(source, size)
    data = bytearray()
    while len(data) <= size and (piece := stream.read(2**20)):
        data += piece
    if len(data) != size:
        held = f"only {len(data):,}" if len(data) < size else "more"
        raise ValueError(
            f"{source} is cut short or damaged: its header promises {size:,} bytes of data, "
            f"but it holds {held}"
        )
    return data
