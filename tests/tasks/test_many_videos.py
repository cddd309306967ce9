"""Many videos give the same outputs on any number of cores and processes, and after a kill."""

import json
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import filelock
import numpy as np
import pytest
import torch
from colour_segmenter import save_mask
from commands import Command, on_linux
from many_videos import recordings
from paths import TESTS
from runs import Crash
from small_models import Extrapolator

import reelwright as rw
from reelwright.io.machine import core_share
from reelwright.io.output_manifest import MANIFEST_NAME
from reelwright.tasks.parallel import devices, layout, threads
from reelwright.tasks.parallel.layout import Layout

FORMATS = TESTS / "formats"
COUNT = 3


@pytest.fixture(scope="module")
def models():
    stored = {name: rw.load(FORMATS / f"{name}-run-v2") for name in ("probe", "events", "segment")}
    stored["probe"] = replace(stored["probe"], folder=None)  # as it lacks the list of its training videos
    forecaster = rw.load(FORMATS / "forecast-run-v2", module=Extrapolator([0, 0, 0]))
    return SimpleNamespace(**stored, forecast=named(forecaster, "convlstm"))


def named(model, name):
    """With a name it counts as a built-in model, and with none as a user's own."""
    return replace(model, record=model.record.model_copy(update={"model": name}))


@pytest.fixture
def work(tmp_path, monkeypatch):
    """Sets the cores, lists the videos that are worked on and their threads, and crashes at a video of a name."""
    state = SimpleNamespace(names=[], threads=set(), crash_at=None)
    run_job = threads.run_job

    def watched(function, job, stop):
        if Path(job.name).stem == state.crash_at:
            raise Crash
        state.names.append(Path(job.name).stem)
        state.threads.add(threading.current_thread())
        return run_job(function, job, stop)

    def on(cores, crash_at=None):
        monkeypatch.setattr(layout, "usable_cores", lambda: cores)
        monkeypatch.setattr(layout, "usable_memory", lambda: 2**40)
        torch.set_num_threads(cores)
        vars(state).update(names=[], threads=set(), crash_at=crash_at)

    state.on = on
    monkeypatch.setattr(threads, "run_job", watched)
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    before = torch.get_num_threads()
    yield state
    torch.set_num_threads(before)


def masks(models, out):
    ids = np.zeros((32, 32), np.uint8)
    ids[8:20, 8:20] = 1
    for number in range(COUNT):
        if not (path := out.parent / f"first/{number:02}/00000.png").exists():
            save_mask(path, ids)
    return models.segment.predict_all("videos", out=out, mask="first").to_dict()


def forecasts(models, out):
    series = [out.parent / f"{number:02}.npy" for number in range(COUNT)]
    for number, path in enumerate(series):
        if not path.exists():
            np.save(path, np.array([0, 0.3, number / 10]))
    return models.forecast.predict_all(series, out=out, keep=False).to_dict()


USES = {
    "labels": lambda models, out: models.probe.predict_all("videos", out=out).to_dict(),
    "timeline": lambda models, out: models.probe.predict_all("videos", out=out, timeline=True, draw=out).to_dict(),
    "features": lambda models, out: models.probe.features("videos", out=out / "f.h5", per="clip").features.tolist(),
    "events": lambda models, out: models.events.predict_all("videos", out=out, formats="srt").to_dict(),
    "forecasts": forecasts,
    "masks": masks,
}


def taken(folder):
    """Return the visible files of a folder, and remove it."""
    files = {str(path): path.read_bytes() for path in folder.rglob("[!.]*.*")}
    shutil.rmtree(folder)
    return files


@pytest.mark.parametrize("use", USES)
def test_threads_and_a_crash_change_no_output(models, work, tmp_path, capsys, use):
    recordings(tmp_path / "videos", COUNT, {"events": 24, "masks": 2}.get(use, 6))
    out = tmp_path / "out"
    work.on(1)
    expected = USES[use](models, out), taken(out)
    assert expected[1]
    assert work.threads == {threading.main_thread()}
    work.on(1, crash_at="01")
    with pytest.raises(Crash):
        USES[use](models, out)
    assert "Resuming" not in capsys.readouterr().err
    work.on(2)
    assert (USES[use](models, out), taken(out)) == expected
    assert "has done 1 of 3 videos before" in capsys.readouterr().err
    assert sorted(work.names) == ["01", "02"]
    assert threading.main_thread() not in work.threads
    assert (torch.get_num_threads(), core_share()) == (2, None)
    assert not list((tmp_path / "cache").glob("results/*"))


def test_a_bad_video_costs_only_itself_and_nothing_stale_is_taken_up(models, work, tmp_path):
    videos = recordings(tmp_path / "videos", 2, 3)
    (videos / "00-bad.mp4").write_bytes(b"no video")

    def done_anew(model=models.probe, **options):
        work.on(2)
        found = model.predict_all(videos, **options)
        assert [problem.path for problem in found.problems] == [str(videos / "00-bad.mp4")]
        assert [one.path for one in found.results] == [str(videos / "00.mp4"), str(videos / "01.mp4")]
        return sorted(set(work.names) - {"00-bad"})

    assert done_anew() == ["00", "01"]
    assert done_anew(skip_bad=True, devices=1) == []
    status = (videos / "01.mp4").stat()
    (videos / "01.mp4").write_bytes((videos / "01.mp4").read_bytes())
    os.utime(videos / "01.mp4", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert done_anew() == ["01"]
    (journal,) = (tmp_path / "cache").glob("results/*")
    journal.write_bytes(journal.read_bytes()[:-9])  # as a kill may leave it
    assert done_anew() == ["01"]
    assert done_anew() == []
    assert len(done_anew(region=(0, 0, 30, 30))) == 2
    other = rw.load(FORMATS / "probe-run-v2")
    assert done_anew(other) == []
    next(other.module.head.parameters()).data += 0.01
    assert len(done_anew(other)) == 2
    own = named(models.probe, None)
    assert len(done_anew(own)) == len(done_anew(own)) == 2
    assert work.threads == {threading.main_thread()}


def test_a_video_is_done_again_if_its_output_has_gone(models, work, tmp_path):
    work.on(1, crash_at="02")
    with pytest.raises(Crash):
        forecasts(models, tmp_path / "out")
    (tmp_path / "out/00.npy").unlink()
    work.on(1)
    forecasts(models, tmp_path / "out")
    assert work.names == ["00", "02"]


def test_what_cannot_be_shared_is_refused(models):
    for call, said in [
        (lambda: models.events.predict("camera:0", devices=2), "read in this process, so leave out --devices"),
        (lambda: models.probe.predict("a.mp4", devices=2, ray="auto"), "leave out --devices"),
        (lambda: models.probe.timeline("a.mp4", draw="b.mp4", ray="auto"), "leave out --ray"),
        (lambda: models.segment.predict("a.mp4", ray="auto"), "leave out --ray"),
    ]:
        with pytest.raises(rw.ReelwrightError, match=said):
            call()


def test_each_gpu_gets_a_process_that_sees_only_it(monkeypatch):
    gpu = SimpleNamespace(total_memory=16 * 2**30)
    for name, value in {"device_count": 3, "current_device": 1, "get_device_properties": gpu}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(layout, "usable_cores", lambda: 24)
    monkeypatch.setattr(layout, "usable_memory", lambda: 2**40)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2,GPU-a1")
    assert [one["CUDA_VISIBLE_DEVICES"] for one in devices.device_environments("cuda", 2)] == ["5", "GPU-a1"]
    assert Layout.choose("cuda", None, 100, True) == Layout(processes=3, cores=8, videos=4, threads=1)
    assert Layout.choose("cuda", None, 3, True).processes == Layout.choose("cuda", 1, 100, True).processes == 1
    with pytest.raises(rw.ReelwrightError, match="there are only 3"):
        Layout.choose("cuda", 4, 100, True)


@pytest.mark.slow
@on_linux
def test_two_processes_are_killed_and_their_results_give_the_same_files(work, tmp_path, cli):
    recordings(tmp_path / "videos", 5)
    arguments = "predict", FORMATS / "events-run-v2", "videos", "--out", "out", "--json"
    work.on(1)
    expected = cli(*arguments).json, taken(tmp_path / "out")
    assert len({event["path"] for event in expected[0]["events"]}) == 5
    shutil.rmtree(tmp_path / "cache")

    def journalled():
        return sum(path.read_bytes().count(b"\n") for path in tmp_path.glob("cache/results/*"))

    # While this lock is held no output can be written, so the command cannot end before it is killed.
    with filelock.FileLock(tmp_path / f"out/{MANIFEST_NAME}.lock"), Command(*arguments, "--devices", 2) as command:
        command.wait_until(lambda: journalled() == 5)
        assert len(command.processes()) == 2
        command.process.kill()
        assert command.leaves_no_process()
    work.on(2)
    resumed = cli(*arguments)
    assert "Resuming" in resumed.err
    assert not work.names
    assert (json.loads(resumed.out), taken(tmp_path / "out")) == expected
