"""Download a standard data set. Each mirror is tried three times."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Mirror(NamedTuple):
    """A server that has all the files of a data set."""

    url: str
    files: Mapping[str, str]  # name -> SHA-256


class DownloadError(ConnectionError):
    """No mirror delivered the data set."""

    def _render_traceback_(self) -> list[str]:
        """A notebook shows only the message, because the user's code is not the cause."""
        return str(self).splitlines()


def fetch(title: str, mirrors: Sequence[Mirror], folder: Path) -> None:
    """Download into `folder`. A file is kept only if it is complete and its hash is right."""
    import pooch
    import requests

    failures = []
    for mirror in mirrors:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            server = pooch.Pooch(folder, mirror.url, dict(mirror.files), retry_if_failed=2)
            for name in mirror.files:
                server.fetch(name, progressbar=True)
                # pooch lets only the owner read a file, but many students may share this folder.
                (folder / name).chmod(folder.stat().st_mode & 0o666)
        except (requests.RequestException, ValueError) as error:  # ValueError: a wrong hash
            failures.append(f"\n  {mirror.url}: {error}")
        except OSError as error:
            raise OSError(
                f"cannot save {title} in {folder} ({error}); give a root that you can write to"
            ) from error
        else:
            return
    addresses = ", ".join(mirrors[0].url + name for name in mirrors[0].files)
    raise DownloadError(
        f"could not download {title} from any mirror:{''.join(failures)}\n\n"
        "Check your internet connection and try again. Or, on another computer, download "
        f"{addresses} and copy into {folder}."
    )
