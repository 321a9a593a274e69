"""A trainer's `State` as a file. docs/checkpoints.md describes the format.

The file holds numbers and names, and never code. A name is only ever looked up among the library's
own optimisers and schedules; a student's must already be on the trainer that is restored.
"""

import copy
import dataclasses
import hashlib
import json
import warnings
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit import optim
from dnnkit._util.checks import whole
from dnnkit._util.files import File
from dnnkit.datasets import Augment
from dnnkit.optim.scaling import LossScale
from dnnkit.optim.update import RECORD
from dnnkit.training import state
from dnnkit.training.checkpoints.files import read_arrays, write_arrays
from dnnkit.training.history import Event, History, Score
from dnnkit.training.state import State
from dnnkit.version import __version__

if TYPE_CHECKING:
    from dnnkit.training.trainer import Trainer

FORMAT, VERSION = "dnnkit-checkpoint", 1
Arrays = dict[str, np.ndarray]

_OPTIMIZERS = {kind.__name__: kind for kind in (optim.SGD, optim.Adam, optim.AdamW)}
_SCHEDULES = {
    kind.__name__: kind for kind in (optim.StepDecay, optim.CosineDecay, optim.PiecewiseLinear)
}


# ---- Writing


def save(trainer: "Trainer", path: File) -> None:
    saved = state.capture(trainer)
    history, settings = saved.history, saved._settings
    scores = [dataclasses.astuple(score) for score in history.evaluations]
    arrays = {
        **{f"model.{name}": array for name, array in saved._weights.items()},
        **{f"optimizer.{s}.{n}": a for s, held in saved._slots.items() for n, a in held.items()},
        **{f"history.{column}": getattr(history, column) for column in RECORD},
        "history.evaluations": np.array(scores, np.float64).reshape(-1, 3),
    }
    run = {
        "written_by": __version__,
        "step": saved.step,
        "task": _task(trainer),
        "settings": settings
        | {
            "augment": settings["augment"] and dataclasses.asdict(settings["augment"]),
            "schedule": _describe_schedule(settings["schedule"]),
        },
        "optimizer": _describe_optimizer(saved._optimizer) | {"updates": saved._updates},
        "loss_scale": dataclasses.asdict(saved._scale) | {"setting": saved._scale_setting},
        "algorithms": saved._algorithms,
        "frozen": sorted(saved._frozen),
        "events": [dataclasses.asdict(event) for event in history.events],
    }
    text = json.dumps(run, default=_for_json)
    metadata = {"format": FORMAT, "version": str(VERSION), "run": text}
    write_arrays(path, arrays, metadata | {"sha256": _digest(text, arrays)})


def _task(trainer: "Trainer") -> dict[str, Any]:
    """What a file does not bring back, and so must find as it was: the layers, data and loss."""
    train = trainer.data.train
    return {
        "layers": {name: type(layer).__name__ for name, layer in trainer.model.named_layers()},
        "data": trainer.data.name,
        "images": list(train.images.shape),
        "labels_crc32": zlib.crc32(train.labels.astype("<i8").data),
        "loss": type(trainer.loss).__name__,
        "label_smoothing": getattr(trainer.loss, "label_smoothing", 0.0),
        "target": trainer._objective.target,
    }


def _describe_optimizer(optimizer: optim.Optimizer) -> dict[str, Any]:
    kind = type(optimizer)
    description = {"name": kind.__name__, "own": kind not in _OPTIMIZERS.values()}
    settings = {"lr": optimizer.lr, **optimizer._settings()}
    if description["own"]:  # it may keep a count of its own in any attribute
        held = {name: value for name, value in vars(optimizer).items() if name != "_lr"}
        settings = {"lr": optimizer.lr} | {n: v for n, v in held.items() if _is_plain(v)}
        if lost := [n for n, v in held.items() if n not in settings and not callable(v)]:
            warnings.warn(
                f"a checkpoint cannot hold {kind.__name__}'s {', '.join(lost)}: it keeps numbers, "
                "strings, tuples of them, and the arrays named in `slots`",
                stacklevel=1,
            )
    return description | {"settings": settings}


def _is_plain(value: object) -> bool:
    parts = value if isinstance(value, tuple) else (value,)
    return all(isinstance(p, int | float | str | np.integer | np.floating | None) for p in parts)


def _describe_schedule(schedule: Any) -> dict[str, Any] | None:
    if schedule is None:
        return None
    kind = type(schedule)
    if kind in _SCHEDULES.values():
        return {"name": kind.__name__, "own": False, "settings": dataclasses.asdict(schedule)}
    return {"name": getattr(schedule, "__name__", kind.__name__), "own": True}


def _for_json(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else dict(value)


def _digest(run: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(run.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name} {array.dtype.name} {list(array.shape)}\n".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


# ---- Reading


def restore(trainer: "Trainer", path: File, settings: bool) -> None:
    arrays, metadata = read_arrays(path)
    verify(path, arrays, metadata)
    before = state.capture(trainer)
    try:
        run = json.loads(metadata["run"])
        _check_task(run["task"], _task(trainer))
        state.load(trainer, _state(run, arrays, trainer, settings), settings)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        state.load(trainer, before, settings=True)
        cause = (
            error if isinstance(error, ValueError) else f"its contents are malformed ({error!r})"
        )
        raise ValueError(f"cannot restore {path}: {cause}") from None


def verify(path: File, arrays: Arrays, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is not a checkpoint; for weights alone, use dk.load_weights")
    if (version := metadata.get("version")) != str(VERSION):
        raise ValueError(
            f"{path} is a checkpoint of version {version}, and this dnnkit reads version "
            f"{VERSION}; upgrade dnnkit"
        )
    if metadata.get("sha256") != _digest(metadata.get("run", ""), arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")


def group(arrays: Arrays, prefix: str) -> Arrays:
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}


def _check_task(then: dict[str, Any], now: dict[str, Any]) -> None:
    advice = "; dk.load_weights takes the weights alone"
    for name in reversed(now["layers"] | then["layers"]):
        kinds = [task["layers"].get(name, "missing") for task in (then, now)]
        if kinds[0] != kinds[1]:
            raise ValueError(
                f"it is of another model: {name or 'the whole'} is {kinds[0]} there, and "
                f"{kinds[1]} here{advice}"
            )
    if any(then[key] != now[key] for key in ("images", "labels_crc32")):
        data = [f"{task['data']}, {tuple(task['images'])}" for task in (then, now)]
        here = data[1] if then["images"] != now["images"] else "has other labels or another order"
        raise ValueError(f"it was trained on other data ({data[0]}); this data: {here}{advice}")
    for key in ("loss", "label_smoothing", "target"):
        if then[key] != now[key]:
            raise ValueError(f"its {key} is {then[key]}, and this trainer's is {now[key]}{advice}")


def _state(run: dict[str, Any], arrays: Arrays, trainer: "Trainer", settings: bool) -> State:
    chosen = {name: run["settings"][name] for name in state.SETTINGS}
    chosen["seed"] = whole("seed", chosen["seed"], 0)
    chosen["augment"] = chosen["augment"] and Augment(**chosen["augment"])
    chosen["schedule"] = _schedule(chosen["schedule"], trainer) if settings else None
    if not settings and chosen["batch_size"] != trainer.batch_size:
        raise ValueError(
            f"its steps are batches of {chosen['batch_size']}, and this trainer's are batches of "
            f"{trainer.batch_size}"
        )
    optimizer, scale = _optimizer(run["optimizer"], trainer, settings), run["loss_scale"]
    return State(
        _weights=group(arrays, "model"),
        _optimizer=optimizer,
        _slots={slot: group(arrays, f"optimizer.{slot}") for slot in optimizer.slots},
        _updates=int(run["optimizer"]["updates"]),
        _scale=LossScale(float(scale["value"]), bool(scale["dynamic"]), int(scale["streak"])),
        _scale_setting=scale["setting"],
        _settings=chosen,
        _algorithms=run["algorithms"],
        _frozen=frozenset(run["frozen"]),
        history=_history(group(arrays, "history"), run["events"]),
    )


def _optimizer(saved: dict[str, Any], trainer: "Trainer", settings: bool) -> optim.Optimizer:
    name, kind = saved["name"], type(trainer.optimizer)
    values: dict[str, Any] = {
        n: tuple(v) if isinstance(v, list) else v for n, v in saved["settings"].items()
    }
    if not saved["own"]:
        return _OPTIMIZERS[name](**values)
    if kind.__name__ != name or kind in _OPTIMIZERS.values():
        if not settings:
            return optim.Optimizer(0)  # another rule than the trainer's, which so starts afresh
        raise ValueError(
            f"it was trained by your own optimiser, {name}, and a file holds no code; make the "
            f"trainer with optimizer={name}(...) first, or pass settings=False"
        )
    optimizer = copy.copy(trainer.optimizer)
    optimizer.lr = values.pop("lr")
    vars(optimizer).update(values)
    return optimizer


def _schedule(saved: dict[str, Any] | None, trainer: "Trainer") -> Any:
    if saved is None:
        return None
    if not saved["own"]:
        return _SCHEDULES[saved["name"]](**saved["settings"])
    if trainer.schedule is None or type(trainer.schedule) in _SCHEDULES.values():
        raise ValueError(
            f"it was trained on your own schedule, {saved['name']}, and a file holds no code; "
            "give the trainer that schedule first, or pass settings=False"
        )
    return trainer.schedule


def _history(columns: Arrays, events: list[dict[str, Any]]) -> History:
    history = History()
    history._append(np.stack([columns[name] for name in RECORD], axis=1))
    history.evaluations = [Score(int(s), *rest) for s, *rest in columns["evaluations"].tolist()]
    history.events = [Event(int(event["step"]), str(event["text"])) for event in events]
    return history
