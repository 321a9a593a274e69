"""Races recorded on a GPU, for users who have none. On a CPU, other algorithms would win.

record.py writes the file.
"""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from dnnkit._util.files import File, read_recording, write_whole
from dnnkit._util.tables import ShownAsTable, Table
from dnnkit.kernels.conv import DIRECTIONS
from dnnkit.kernels.conv.problem import check_direction
from dnnkit.tuning.recordings.setups import Setup
from dnnkit.tuning.results import Entry, Race
from dnnkit.tuning.roofline import Ceilings

SHIPPED = Path(__file__).with_name("races.json")
_FORMAT, _VERSION = "dnnkit races", 1


@dataclass(repr=False)
class Recording(ShownAsTable):
    """The races of one device. `races[setup][direction]` is a `Race`. `ceilings` is by dtype."""

    device: str
    device_name: str
    versions: dict[str, str]
    workspace_limit: int
    ceilings: dict[str, Ceilings] = field(default_factory=dict)
    races: dict[Setup, dict[str, Race]] = field(default_factory=dict)

    def race(
        self,
        direction: str = "forward",
        *,
        without: str | Collection[str] = (),
        workspace_limit: int | None = None,
        **setup: Any,
    ) -> Race:
        """The race for `Setup(**setup)`, without the algorithms named or over the limit."""
        check_direction(direction)
        if (wanted := Setup(**setup)) not in self.races:
            raise LookupError(
                f"no race was recorded for {wanted}; the nearest is {self.nearest(wanted)}"
            )
        return self.races[wanted][direction].filtered(without, workspace_limit)

    def wins(self, *, without: str | Collection[str] = ()) -> Counter[str]:
        """How many races each algorithm won."""
        races = (race.filtered(without) for each in self.races.values() for race in each.values())
        return Counter(race.ranked[0].name for race in races if race.ranked)

    def nearest(self, wanted: Setup, *, keeping: Sequence[str] = ()) -> Setup:
        """The recorded setup that differs least from `wanted`.

        `keeping` names the attributes that should not differ, the most important first.
        """

        def distance(setup: Setup) -> tuple[list[bool], int, float]:
            pairs = {
                n: (v, vars(wanted)[n]) for n, v in vars(setup).items() if v != vars(wanted)[n]
            }
            numbers = [p for p in pairs.values() if all(isinstance(v, int) and v for v in p)]
            ratios = sum(max(pair) / min(pair) for pair in numbers)
            return [name in pairs for name in keeping], len(pairs), ratios

        return min(self.races, key=distance)

    def save(self, path: File) -> None:
        """Write JSON with a line for each race, and replace the file only when all is written."""
        head = {"format": _FORMAT, "version": _VERSION} | {
            name: value for name, value in vars(self).items() if name != "races"
        }
        races = [
            {"setup": setup, "direction": direction, "layout": race.problem.layout}
            | {"ranked": race.ranked, "rejected": race.rejected}
            for setup, each in self.races.items()
            for direction, race in each.items()
        ]
        first, *lines = (json.dumps(x, default=asdict, ensure_ascii=False) for x in (head, *races))
        text = first.removesuffix("}") + ', "races": [\n' + ",\n".join(lines) + "\n]}\n"
        write_whole(path, text.encode(), "races")

    def _table(self) -> Table:
        rows = [
            (setup, *(race.ranked[0].name if race.ranked else "none" for race in each.values()))
            for setup, each in self.races.items()
        ]
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        title = f"Winners recorded on {self.device_name}"
        return Table(title, ("convolution", *DIRECTIONS), rows, notes=[versions])


def recorded(path: File | None = None) -> Recording:
    """The races that come with dnnkit, or those in a file from `dnnkit record`."""
    return read_recording(SHIPPED if path is None else path, "races", _VERSION, _from_json)


def _from_json(content: dict[str, Any]) -> Recording:
    device, name, limit = content["device"], content["device_name"], content["workspace_limit"]
    ceilings = {dtype: Ceilings(**each) for dtype, each in content["ceilings"].items()}
    recording = Recording(device, name, content["versions"], limit, ceilings)
    for each in content["races"]:
        setup, direction = Setup(**each["setup"]), each["direction"]
        problem = replace(setup.problem(direction, device, limit), layout=each["layout"])
        ranked = [Entry(**entry) for entry in each["ranked"]]
        race = Race(problem, f"recorded on {name}", ranked, each["rejected"])
        recording.races.setdefault(setup, {})[direction] = race
    if not recording.races:
        raise ValueError("it holds no race")
    for setup, races in recording.races.items():
        if tuple(races) != DIRECTIONS or setup.dtype not in ceilings:
            raise ValueError(f"it lacks a direction or the ceilings for {setup}")
    return recording
