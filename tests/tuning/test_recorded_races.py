"""Recording races, reading them back, and the roofline."""

import json

import numpy as np
import pytest

import dnnkit as dk
from dnnkit import cli
from dnnkit.kernels.conv import DIRECTIONS
from dnnkit.tuning import LENET, Entry, Setup, recorded, roofline
from dnnkit.tuning.recordings import record as recording

TINY = {"batch": 2, "channels": 2, "size": 6}
SETUPS = [Setup(**TINY), Setup(**TINY, kernel=5), Setup(**TINY, dtype="float16")]


@pytest.fixture
def few_setups(monkeypatch):
    monkeypatch.setattr(recording, "standard_setups", lambda: SETUPS)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    fresh, path = recording.blank_recording("cpu"), tmp_path_factory.mktemp("races") / "races.json"
    recording.record(fresh, SETUPS, path)
    return fresh, path


def test_a_recording_reads_back_as_it_was_made_and_says_that_it_is_one(device, tmp_path):
    fresh = recording.blank_recording(device)
    recording.record(fresh, SETUPS[:1], tmp_path / "races.json")
    read = recorded(tmp_path / "races.json")
    assert (read.versions, read.ceilings) == (fresh.versions, fresh.ceilings)
    assert read.ceilings["float32"].ridge > 0
    for direction in DIRECTIONS:
        was, now = fresh.races[SETUPS[0]][direction], read.race(direction, **TINY)
        assert (now.problem, now.ranked, now.rejected) == (was.problem, was.ranked, was.rejected)
        assert f"recorded on {fresh.device_name}" in repr(now)
    assert f"recorded on {fresh.device_name}" in repr(read)


def test_races_narrow_by_name_and_by_workspace(made):
    fresh, _ = made
    everyone = {entry.name: entry for entry in fresh.race(**TINY).ranked}
    limit = everyone["direct"].workspace
    race = fresh.race(**TINY, without="fft", workspace_limit=limit)
    fitting = [name for name, e in everyone.items() if e.workspace <= limit and name != "fft"]
    assert [entry.name for entry in race.ranked] == fitting
    assert "of workspace; the limit is" in race.rejected["winograd4"]
    assert "fft" not in race.rejected
    assert fresh.wins(without=set(everyone) - {"direct"}) == {"direct": 9}


def test_a_race_that_was_not_recorded_is_refused_with_the_nearest(made):
    with pytest.raises(LookupError, match=r"7×7 kernel.*nearest is 2 to 2 channels, 5×5 kernel"):
        made[0].race(**TINY, kernel=7)
    both = Setup(**TINY, kernel=5, dtype="float16")
    assert made[0].nearest(both, keeping=["dtype"]) == SETUPS[2]
    assert made[0].nearest(both, keeping=["kernel"]) == SETUPS[1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: json.dumps(c)[:-40], "is not a recording of races"),
        (lambda c: "[]", "is not a recording of races"),
        (lambda c: json.dumps(c | {"version": 2}), "recorded by a newer dnnkit"),
        (lambda c: json.dumps(c | {"races": []}), "holds no race"),
        (lambda c: json.dumps(c | {"races": c["races"][1:]}), "lacks a direction"),
        (lambda c: json.dumps({"format": c["format"]}), "it has no 'version'"),
    ],
)
def test_damaged_files_are_refused_by_name(made, tmp_path, damage, message):
    path = tmp_path / "damaged.json"
    path.write_text(damage(json.loads(made[1].read_bytes())))
    with pytest.raises(ValueError, match=rf"damaged\.json.*{message}"):
        recorded(path)


def test_the_command_resumes_but_never_overwrites(few_setups, tmp_path, capsys):
    path = tmp_path / "races.json"
    recording.record(recording.blank_recording("cpu"), SETUPS[:2], path)
    before = recorded(path).race(**TINY).ranked
    assert cli.main(["record", str(path), "--device", "cpu"]) == 1
    assert "--resume" in capsys.readouterr().err
    cli.main(["record", str(path), "--device", "cpu", "--resume"])
    assert list(recorded(path).races) == SETUPS
    assert recorded(path).race(**TINY).ranked == before


def test_warming_runs_one_share_and_saves_nothing(few_setups, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cli.main(["record", "--warm", "2/2", "--device", "cpu"])
    (line,) = capsys.readouterr().out.splitlines()
    assert str(SETUPS[1]) in line
    assert not list(tmp_path.iterdir())


def test_the_lenet_setups_are_lenets_layers():
    layers = dict(dk.models.lenet().to(layout="CHWN").named_layers())
    for name, shape in {"conv1": (128, 1, 28, 28), "conv2": (128, 6, 14, 14)}.items():
        ours = LENET[name].problem("forward", "cpu", dk.workspace_limit())
        assert ours == dk.tuning.problem_of(layers[name], shape)


def test_a_setup_has_one_spelling_and_refuses_nonsense():
    assert Setup(filters=64, padding=1, dtype=np.float32, batch=np.int64(16)) == Setup()
    with pytest.raises(ValueError, match="kernel must be a whole number, at least 1, not 0"):
        Setup(kernel=0)
    with pytest.raises(ValueError, match="kernel of 7 does not fit a size of 4"):
        Setup(kernel=7, size=4, padding=1)


def test_the_roof_is_the_lower_of_two_limits():
    ceilings = roofline.Ceilings(flops=17.6e9, bandwidth=15e9)
    assert ceilings.attainable(0.5) == 7.5e9
    assert ceilings.attainable(2) == ceilings.attainable(ceilings.ridge) == 17.6e9
    problem = Setup(batch=1, channels=1, size=4, kernel=1).problem("forward", "cpu", 0)
    entry = Entry("any", seconds=2.0, workspace=14, error=0, deterministic=True, setting=0)
    assert roofline.intensity(problem, entry) == 32 / (4 * (16 + 1 + 16) + 2 * 14)
    assert roofline.speed(problem, entry) == 16


def test_the_shipped_races_are_from_a_gpu_and_four_of_dnnkits_algorithms_win():
    shipped = recorded()
    assert shipped.device == "cuda"
    assert list(shipped.races) == recording.standard_setups()
    assert len(shipped.wins(without="cudnn")) >= 4
    reasons = [r for e in shipped.races.values() for x in e.values() for r in x.rejected.values()]
    assert not [reason for reason in reasons if reason.startswith(("crashed", "wrong"))]
