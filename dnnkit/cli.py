"""The `dnnkit` command. To add one, write two functions like `_add_data` and `data`."""

import argparse
import importlib.metadata
import io
import itertools
import os
import platform
import re
import sys
import time
import urllib.parse
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dnnkit import datasets
from dnnkit._util.files import check_destination, keep_copy
from dnnkit._util.units import format_bytes
from dnnkit.backend import devices
from dnnkit.course import timings
from dnnkit.course.lessons import assignments, copies
from dnnkit.datasets.standard import LOADERS, default_root
from dnnkit.kernels.conv import cudnn
from dnnkit.training import Trainer
from dnnkit.training.recipes import RECIPES
from dnnkit.tuning import cache
from dnnkit.tuning.recordings import record as recording
from dnnkit.version import __version__

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit the output's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    if others and arguments.run is not lab:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.others = others
    try:
        arguments.run(arguments)
    except (OSError, ValueError, RuntimeError, FloatingPointError, MemoryError) as error:
        print(f"dnnkit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dnnkit", description="Learn how deep learning is computed.")
    parser.add_argument("--version", action="version", version=f"dnnkit {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    parser.set_defaults(run=lambda arguments: parser.print_help())
    for add in (_add_lab, _add_train, _add_data, _add_course, _add_doctor, _add_record):
        add(commands)
    return parser


def _command(commands: Any, run: Callable[[Arguments], None]) -> argparse.ArgumentParser:
    """Add a command that calls `run`, and has its name and its docstring."""
    parser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


# ---- dnnkit lab


def _add_lab(commands: Any) -> None:
    parser = _command(commands, lab)
    parser.epilog = "Other options go to JupyterLab, such as --no-browser or --port=9000."
    parser.add_argument("--folder", metavar="DIR", help=f"default: {copies.FOLDER}")
    parser.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")


def lab(arguments: Arguments) -> None:
    """Copy the lessons into a folder, or update them there, and open the first in JupyterLab."""
    lessons = copies.hand_out(arguments.folder or copies.default_folder())
    first = next(iter(lessons))
    counts = (f"{count} {outcome}" for outcome, count in Counter(lessons.values()).items())
    print(f"Lessons in {first.parent}: {', '.join(counts)}.")
    for path in (path for path, outcome in lessons.items() if outcome == "added"):
        print(f"  {path.name} is a newer version of a lesson that you edited, with your answers.")
    if arguments.copy_only:
        return
    if not _version("jupyterlab"):
        raise RuntimeError(f"JupyterLab is {_LAB_MISSING}")
    from jupyterlab.labapp import LabApp

    # nbgrader fetches assignments into the current folder, and JupyterLab opens only files under
    # its root. So the two must be the same folder, wherever the command is run from.
    root = first.parents[1] if first.parent.name == copies.FOLDER else first.parent
    os.chdir(root)
    page = urllib.parse.quote(f"/lab/tree/{first.relative_to(root).as_posix()}")
    options = [f"--ServerApp.root_dir={root}", f"--LabApp.default_url={page}"]
    LabApp.launch_instance([*options, *arguments.others])


_LAB_MISSING = 'not installed; in dnnkit\'s folder run pip install ".[lab]"'


# ---- dnnkit train


def _add_train(commands: Any) -> None:
    parser = _command(commands, train)
    parser.epilog = "The model's recipe gives the default values."
    add = parser.add_argument
    add("--model", choices=RECIPES, default="lenet", help="default: %(default)s")
    add("--data", default="mnist_sample", help=f"{', '.join(LOADERS)}; or a file or folder")
    add("--root", metavar="DIR", help="where the standard sets are; default: $DNNKIT_DATA")
    add("--epochs", type=_positive, help="the total, including those of --resume")
    add("--batch-size", type=int, metavar="N")
    add("--lr", type=_positive, help="the highest learning rate of the schedule")
    add("--seed", type=int, default=0, help="of the weights, shuffling and augmentation")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--precision", choices=("float32", "float16", "bfloat16", "float64"))
    add("--deterministic", action="store_true", help="give exactly the same result each time")
    add("--save", metavar="FILE", help="keep a checkpoint here, during the run and after it")
    add("--resume", metavar="FILE", help="continue from this checkpoint")
    add("--history", metavar="FILE", help="write every step's values as CSV")


def _positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def train(arguments: Arguments) -> None:
    """Train one of the course's models, and test it."""
    _check_outputs(arguments)
    recipe, data = RECIPES[arguments.model], _dataset(arguments.data, arguments.root)
    names = ("epochs", "batch_size", "lr", "seed", "device", "precision", "deterministic")
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    trainer = recipe.trainer(data, **given)
    goal = round(given.get("epochs", recipe.epochs) * trainer.steps_per_epoch)
    print(data)
    print(
        f"{arguments.model} on {trainer.device} ({devices.describe(trainer.device)}), "
        f"{trainer.precision}, batch {trainer.batch_size}, {trainer.optimizer!r}"
    )

    if arguments.resume:
        _resume(trainer, arguments.resume)
    if arguments.save and (path := Path(arguments.save).expanduser()).exists():
        is_resumed = arguments.resume and path.samefile(Path(arguments.resume).expanduser())
        _tell_if_kept(arguments.save, keep_copy(path) if is_resumed else trainer.save(path))
    trainer.autosave(arguments.save)

    try:
        seconds = _train_until(trainer, goal)
        result = trainer.evaluate()
    except FloatingPointError:
        arguments.save = None  # the last checkpoint is better than weights that have diverged
        raise
    finally:  # after Ctrl-C too
        all_written = _write_outputs(trainer, arguments.save, arguments.history)
    score = f"loss {result.loss:.4f}"
    if result.predictions is not None:
        score = f"accuracy {result.accuracy:.2%}"
    print(f"Test {score} on {len(data.test):,} images, after {seconds:.1f} s of training")
    if not all_written:
        raise OSError("the training finished, but not all of its files were written")


def _check_outputs(arguments: Arguments) -> None:
    """Refuse, before any training, an output that cannot be written or would replace an input."""
    given = {
        option: Path(file).expanduser().resolve()
        for option in ("data", "resume", "save", "history")
        if (file := getattr(arguments, option)) and not (option == "data" and file in LOADERS)
    }
    for one, other in itertools.combinations(given, 2):
        if given[one] == given[other] and (one, other) != ("resume", "save"):
            raise ValueError(f"--{one} and --{other} are both {given[one]}; give each its own file")
    for option, kind in (("save", "safetensors"), ("history", "history")):
        if option in given:
            check_destination(given[option], kind)


def _tell_if_kept(file: str, copy: Path | None) -> None:
    if copy:
        print(f"The earlier {file} is kept as {copy.name}")


def _write_outputs(trainer: Trainer, save: str | None, history: str | None) -> bool:
    """Write each file, even if the other fails. Returns whether all were written."""
    errors = []
    if save and trainer.step:
        try:
            _tell_if_kept(save, trainer.save(save))
            print(f"Saved step {trainer.step:,} in {save}")
        except OSError as error:
            errors.append(error)
    if history:
        try:
            if (path := Path(history).expanduser()).exists():
                _tell_if_kept(history, keep_copy(path))
            trainer.history.to_csv(history)
        except OSError as error:
            errors.append(error)
    for message in errors:
        print(f"dnnkit: {message}", file=sys.stderr)
    return not errors


def _dataset(name: str, root: str | None) -> datasets.Dataset:
    if name in LOADERS:
        return LOADERS[name](root)
    if not Path(name).expanduser().exists():
        raise ValueError(f"{name} is neither a file, a folder nor one of {', '.join(LOADERS)}")
    return datasets.load(name)


def _resume(trainer: Trainer, path: str) -> None:
    """Restore a checkpoint, but keep the command's settings, and print those that differ."""
    names = ("optimizer", "schedule", "seed", "precision", "deterministic")
    fresh, wanted = trainer.state(), {name: repr(getattr(trainer, name)) for name in names}
    trainer.restore(path)
    print(f"Continuing from step {trainer.step:,} of {path}")
    for name in names:
        if (earlier := repr(getattr(trainer, name))) != wanted[name]:
            print(f"  {name} was {earlier}, and is now {wanted[name]}")
    trainer.load_state(fresh)
    trainer.restore(path, settings=False)


def _train_until(trainer: Trainer, goal: int) -> float:
    """Print a line for each epoch, and return the total seconds, including compiling."""
    began, length = time.perf_counter(), trainer.steps_per_epoch
    print(f"{'epoch':>7}{'loss':>9}{'test loss':>11}{'test accuracy':>15}{'seconds':>9}")
    while (first := trainer.step) < goal:
        last = min(goal, (first // length + 1) * length)
        with tqdm(total=last - first, unit="step", leave=False, disable=None) as bar:
            while trainer.step < last:
                bar.update(trainer.advance(last - trainer.step))
        result = trainer.evaluate()
        accuracy = "" if result.predictions is None else f"{result.accuracy:.2%}"
        print(
            f"{trainer.epoch:7.4g}{trainer.history.loss[first:].mean():9.4f}{result.loss:11.4f}"
            f"{accuracy:>15}{time.perf_counter() - began:9.1f}",
            flush=True,
        )
    return time.perf_counter() - began


# ---- dnnkit data


def _add_data(commands: Any) -> None:
    parser = _command(commands, data)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(LOADERS))
    parser.add_argument("--root", metavar="DIR", help="default: $DNNKIT_DATA, or your user cache")


def data(arguments: Arguments) -> None:
    """Download standard data sets. With no names, list those that you have."""
    if unknown := [name for name in arguments.names if name not in LOADERS]:
        raise ValueError(f"there is no standard set {unknown[0]!r}; there are {', '.join(LOADERS)}")
    print(f"In {arguments.root or default_root()}:")
    for name in arguments.names:
        print(f"  {name:<15}{LOADERS[name](arguments.root, download=True)}")
    for name in () if arguments.names else LOADERS:
        try:
            print(f"  {name:<15}{LOADERS[name](arguments.root)}")
        except FileNotFoundError:
            print(f"  {name:<15}not downloaded")
        except ValueError as error:
            print(f"  {name:<15}cannot be read: {error}")


# ---- dnnkit course


def _add_course(commands: Any) -> None:
    parser = commands.add_parser("course", help="Set up assignments for a class.")
    parser = _command(parser.add_subparsers(metavar="ACTION", required=True), init)
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--lessons", nargs="+", type=int, default=(), metavar="N", help="default: all"
    )
    parser.add_argument(
        "--exchange", metavar="DIR", help="shared with students; default: inside DIR"
    )


def init(arguments: Arguments) -> None:
    """Make an nbgrader course, with an assignment for each lesson."""
    if not _version("nbgrader"):
        raise RuntimeError(
            'nbgrader is not installed; in dnnkit\'s folder run pip install ".[teach]"'
        )
    points = assignments.create(arguments.folder, arguments.lessons, arguments.exchange)
    print(f"Assignments in {arguments.folder}:")
    for name, total in points.items():
        print(f"  {name:<40}{total:>4g} points")
    print(f"Do not show {assignments.SEED_FILE} to students. Next, in that folder:")
    print(f"  nbgrader generate_assignment {next(iter(points))}")


# ---- dnnkit doctor


def _add_doctor(commands: Any) -> None:
    _command(commands, doctor)


def doctor(arguments: Arguments) -> None:
    """Say which device will be used. If it is not the GPU, say why, and what to install."""

    def say(topic: str, text: object) -> None:
        print(f"{topic:<12}{text}", flush=True)

    device = devices.resolve("auto")
    say(
        "dnnkit", f"{__version__}, on Python {platform.python_version()}, NumPy {_version('numpy')}"
    )
    say("Device", f"{device} ({devices.describe(device)})")
    if device == "cpu":
        say("GPU", f"not used: {devices.why_no_gpu()}")
    else:
        free, total = map(format_bytes, devices.memory_left())
        capability = "{}.{}".format(*devices.capability())
        say("GPU", f"compute capability {capability}, {free} free of {total}")
        say("CuPy", devices.cupy().__version__)
        say("cuDNN", cudnn.version() or f"not used: {cudnn.why_no_cudnn()}")
    say("JupyterLab", _version("jupyterlab") or _LAB_MISSING)
    say("ipykernel", _version("ipykernel") or _LAB_MISSING)
    say("Data", default_root())
    say("Find cache", cache.folder())
    RECIPES["lenet"].trainer(datasets.mnist_sample(), deterministic=True).advance()
    say("Check", f"LeNet took a training step on {device}")


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


# ---- dnnkit record


def _add_record(commands: Any) -> None:
    parser = _command(commands, record)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("path", nargs="?", type=Path, help="the JSON file to write the races to")
    what.add_argument(
        "--warm",
        type=_part,
        metavar="I/N",
        help="run every N-th convolution from the I-th and save nothing, to compile its kernels",
    )
    what.add_argument("--timings", metavar="FILE", help="record the lessons' other timings instead")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--resume", action="store_true", help="keep the races already in the file")


def _part(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 1 to N, not {text!r}")
    return slice(int(match[1]) - 1, None, int(match[2]))


def record(arguments: Arguments) -> None:
    """Race the convolution algorithms on this GPU, and keep the results for dw.race."""
    if not arguments.timings:
        recording.run(arguments.path, arguments.device, arguments.resume, arguments.warm)
    elif arguments.resume or arguments.device != "cuda":
        raise ValueError("--timings are recorded on a GPU in one run; omit --device and --resume")
    else:
        timings.record(arguments.timings)
