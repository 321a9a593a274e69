"""Fetching a standard set from the first mirror that delivers it intact."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Mirror(NamedTuple):
    """A place that has a whole data set."""

    url: str
    files: Mapping[str, str]  # name -> SHA-256


def fetch(title: str, mirrors: Sequence[Mirror], folder: Path) -> None:
    """Download into `folder`. A file gets its name only once it is whole and its hash is right."""
    import pooch
    import requests

    failures = []
    for mirror in mirrors:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, sha256 in mirror.files.items():
                pooch.retrieve(mirror.url + name, sha256, name, folder, progressbar=True)
                # pooch leaves a file to its owner alone, but a whole class may share this folder.
                (folder / name).chmod(folder.stat().st_mode & 0o666)
        except (requests.RequestException, ValueError) as error:  # ValueError: a wrong hash
            failures.append(f"\n  {mirror.url}: {error}")
        except OSError as error:
            raise OSError(
                f"cannot save {title} in {folder} ({error}); give a root that you can write to"
            ) from error
        else:
            return
    raise ConnectionError(f"could not download {title} from any mirror:{''.join(failures)}")
