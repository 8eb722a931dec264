"""Whatever goes wrong, the folder is the old model or the new one, and the way on is named."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from fault_jobs import JOBS, Job
from inject_faults import before_each_step, crashes, error_at
from photo_support import files_of, invoke, succeed, write_photos
from support import PROBE, TASKS, command, differences, labels, save_npz, state_of, tiny, toy_dataset, trained

from cafeboost import InputError, Learner
from cafeboost.store import marker
from cafeboost.store.folder import Folder

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits and permissions")


@pytest.fixture(scope="module")
def three_updates(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("faults") / "model", tiny("lucir", backbone="tiny")).path


@pytest.fixture
def model(three_updates, tmp_path):
    return shutil.copytree(three_updates, tmp_path / "model")


def file_of(model, part, version=0):
    record = json.loads((model / "model.json").read_bytes())
    return model / "tensors" / f"{[record, *record['history'][1:]][version]['tensors'][part][:24]}.safetensors"


def flip(path, place=-5):
    content = bytearray(path.read_bytes())
    content[place] ^= 2
    path.write_bytes(content)


def empty(path):
    path.write_bytes(b"")


@pytest.mark.parametrize("name", [name for name in JOBS if "=model" not in JOBS[name][0]])  # converting is slow
@pytest.mark.thorough(every=3)
def test_a_crash_or_an_error_anywhere_loses_nothing(name, tmp_path):
    """A sample of the places; scripts/inject_faults.py tries them all."""
    job, every = Job(name, tmp_path), {"run": 97, "lea": 53, "reb": 53, "rol": 5}.get(name[:3], 17)
    steps, left = crashes(job, every)
    assert {"write", "flush", "rename"} <= set(steps)
    left.update(error_at(job, number) for number in range(len(steps) - 1, -1, -every - 1))
    assert left.keys() == ({"old"} if "unfinished" in name else {"old", "new"})


def test_without_its_marker_a_repeated_rollback_would_undo_two_changes(tmp_path, monkeypatch):
    job = Job("rollback", tmp_path)
    monkeypatch.setattr(marker.CommitMarker, "write", lambda self, outcome: None)
    with pytest.raises(AssertionError, match="differs from an unbroken command's"):
        crashes(job)


def test_a_marker_that_was_left_behind_does_not_swallow_a_later_rollback(model, monkeypatch):
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patches.setattr(marker.CommitMarker, "remove", lambda self: signal.default_int_handler(0, None))
        Learner.open(model).rollback()
    learner = Learner.open(model)
    learner.rename("class 0", "zero")
    assert (learner.rollback(), learner.rollback(), learner.classes) == ("rename", "update 2", TASKS[0].names)


@POSIX
def test_a_file_is_on_the_disk_before_its_rename_and_the_rename_before_the_next(model):
    steps = []
    with before_each_step(model, steps.append):
        Learner.open(model).forget("class 1", history=True)
    assert re.fullmatch("((write )+flush rename flush (deletion )*)+", " ".join(steps) + " ")


def test_a_full_disk_is_named_and_gets_its_room_back(model):
    before, writes = files_of(model), []

    def fill(kind):
        writes.append(kind)
        if kind == "write" and writes.count(kind) > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with before_each_step(model, fill):
        done = invoke("forget", model, "class 1")
    assert done.status == 1
    assert re.fullmatch(r"error: \S+\.safetensors: No space left on device\n", done.err)
    assert files_of(model).keys() - before.keys() == {Path("receipt.json")}
    assert files_of(model).items() >= before.items()


@POSIX
def test_a_write_that_the_system_cuts_short_loses_nothing(model, tmp_path):
    import resource

    before, limit = state_of(Learner.open(model)), resource.getrlimit(resource.RLIMIT_FSIZE)
    data = save_npz(toy_dataset(10), tmp_path / "more.npz")
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limit[1]))
    try:
        done = invoke("learn", model, data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert (done.status, done.err.endswith(".safetensors: File too large\n")) == (1, True)
    assert differences(before, Learner.open(model)) == []
    assert "Classes in" in succeed("learn", model, data).out


@contextmanager
def read_only(model):
    """A copy that this process cannot write, even if it runs as root."""
    with tempfile.TemporaryDirectory() as home:
        copy, user = shutil.copytree(model, Path(home, "model")), os.geteuid()
        for path in (Path(home), *Path(home).rglob("*")):
            path.chmod(0o555 if path.is_dir() else 0o444)
        os.seteuid(user or 65534)
        try:
            yield copy
        finally:
            os.seteuid(user)


@POSIX
def test_a_read_only_folder_predicts_and_refuses_changes(model):
    answers, about = labels(Learner.open(model).predict(PROBE.pixels)), succeed("info", model).out
    succeed("rollback", shutil.copytree(model, model.with_name("warm")))  # another user may not read the libraries
    with read_only(model) as copy:
        assert labels(Learner.open(copy).predict(PROBE.pixels)) == answers
        assert succeed("info", copy).out == about
        done = invoke("rollback", copy)
        assert (done.status, done.err) == (1, f"error: {copy / '.lock'}: Permission denied\n")
        after = files_of(copy)
    assert after == files_of(model)


@POSIX
@pytest.mark.thorough
def test_ctrl_c_while_a_second_writer_is_refused_and_a_reader_is_not(model, tmp_path):
    slow = trained(tmp_path / "slow", tiny("lucir", backbone="tiny", increments={"epochs": 10**6}), TASKS[:1])
    before = state_of(slow)
    answers, data = labels(slow.predict(PROBE.pixels)), save_npz(toy_dataset(), tmp_path / "more.npz")
    with subprocess.Popen(
        command("learn", slow.path, data),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as writer:
        try:
            assert any("main epoch" in line for line in writer.stderr)
            for second in (["learn", slow.path, data], ["rollback", slow.path], ["forget", slow.path, "class 0"]):
                done = invoke(*second)
                assert (done.status, done.err.endswith(f"another process is writing to {slow.path}\n")) == (2, True)
            assert labels(Learner.open(slow.path).predict(PROBE.pixels)) == answers
            writer.send_signal(signal.SIGINT)
            last_words = writer.stderr.read()
            assert writer.wait(60) == 130
        finally:
            writer.kill()
    assert last_words.endswith("the same command resumes\n")
    assert "Traceback" not in last_words
    assert "Undid the unfinished update" in succeed("rollback", slow.path).out
    assert differences(before, Learner.open(slow.path)) == []


def test_a_reader_whose_files_a_writer_deletes_gets_the_new_model(model):
    readers = [Learner.open(model, lazy=True), Learner.open(model)]
    (writer := Learner.open(model)).forget("class 0", history=True)
    assert labels(readers[0].predict(PROBE.pixels)) == labels(writer.predict(PROBE.pixels))
    assert readers[1].info() == writer.info()
    readers[1].rename("class 1", "one")
    assert Learner.open(model).classes[:2] == ("one", "class 2")


def test_readers_see_only_whole_models_while_a_writer_keeps_changing_it(model):
    def write():
        for number in range(6):
            Learner.open(model).forget(f"class {number}", history=True)

    (writer := threading.Thread(target=write)).start()
    while writer.is_alive():
        names = [name for name, _ in Learner.open(model).predict(PROBE.pixels[:1], top=9)[0].top]
        assert sorted(names) == list(PROBE.names[-len(names) :])
    assert Learner.open(model).classes == ("class 6", "class 7")


def test_a_copy_and_its_original_go_their_own_ways(model, tmp_path):
    before = files_of(model)
    with Folder(model, ()).locked():
        copy = Learner.open(shutil.copytree(model, tmp_path / "copy"))
        copy.forget("class 0", history=True)
    assert files_of(model) == before
    assert "class 0" not in copy.classes


def test_a_run_that_was_moved_goes_on(tmp_path, monkeypatch):
    run = ["run", "--data", save_npz(toy_dataset(), tmp_path / "toy.npz"), "--steps", "2", "--epochs", "1", "--out"]
    with monkeypatch.context() as patches:
        patches.setattr("cafeboost.cli.display.Lines.phase_scored", lambda *_: signal.default_int_handler(0, None))
        assert invoke(*run, tmp_path / "here").status == 130
    done = succeed(*run, shutil.move(tmp_path / "here", tmp_path / "there"))
    assert re.findall(r"phase (\d)/2 done", done.err) == ["1", "2"]


@pytest.mark.parametrize(
    "harm", [flip, empty, Path.unlink, lambda path: flip(path, path.read_bytes().index(b": 1") + 2)]
)
def test_a_damaged_record_comes_back_from_its_spare(harm, model):
    before = files_of(model)
    harm(model / "model.json")
    with pytest.raises(InputError, match="to get it back"):
        Learner.create(model)
    for words in (["info", model], ["learn", model, "sample"], ["rollback", model]):
        done = invoke(*words)
        assert done.status == 2
        spare = re.fullmatch(r"error: \S+model.json .*; to get it back, copy (\S+) to its place\n", done.err)[1]
    shutil.copy(spare, model / "model.json")
    assert files_of(model) == before


def test_a_damaged_spare_is_written_again(model):
    flip(model / "model.spare.json")
    Learner.open(model).rename("class 0", "zero")
    assert (model / "model.spare.json").read_bytes() == (model / "model.json").read_bytes()


@pytest.mark.parametrize("harm", [flip, empty, Path.unlink])
def test_rollback_goes_back_past_every_version_that_needs_a_damaged_file(harm, model):
    Learner.open(model).rename("class 0", "zero")
    harm(file := file_of(model, "backbone"))
    way_back = f"or undo rename and update 3 with `cafeboost rollback {model}`\n"
    assert re.fullmatch(rf"error: {file} \(backbone\) is .*{way_back}", invoke("info", model).err)
    assert "Undid rename and update 3" in succeed("rollback", model).out
    assert len(Learner.open(model).classes) == 6


def test_damage_to_the_history_alone_is_named_and_can_be_dropped(model):
    flip(file_of(model, "net", version=1))
    assert len(Learner.open(model).predict(PROBE.pixels)) == len(PROBE)
    for words in ("info", "rollback"):
        assert f"`cafeboost forget {model} --history` drops them" in invoke(words, model).err
    succeed("forget", model, "--history")
    succeed("info", model)


@pytest.mark.thorough
def test_a_frozen_backbone_comes_back_from_any_other_model_on_it(backbone, tmp_path):
    for name, classes in {"mine": {"fig": 0, "pear": 1}, "other": {"nut": 2}}.items():
        succeed("learn", tmp_path / name, write_photos(tmp_path / f"{name} photos", classes), "--backbone", backbone)
    (file := file_of(tmp_path / "mine", "encoder")).unlink()
    with pytest.raises(InputError, match=r"or from a new model on .*, which has the same file"):
        Learner.open(tmp_path / "mine")
    shutil.copy(tmp_path / "other" / "tensors" / file.name, file)
    assert Learner.open(tmp_path / "mine").classes == ("fig", "pear")


def test_a_folder_of_a_newer_format_is_left_as_it_is(model):
    for path in model.glob("model*.json"):
        path.write_text('{"format": 4}')
    before = files_of(model)
    for words in (["predict", model, "x.png"], ["learn", model, "sample"], ["forget", model, "--history"]):
        assert invoke(*words).err == f"error: {model / 'model.json'} has format 4, which needs a newer cafeboost\n"
    assert files_of(model) == before
