"""Packs, runs and sources on a real S3 server."""

import itertools
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from configs import forecast_data, train_config
from drawn import write_video
from PIL import Image
from s3_server import BUCKET, S3Server
from small_feelvos import SMALL
from small_models import same_weights

import reelwright as rw
from reelwright.data.loader import shuffling
from reelwright.data.loader.batches import endless_batches
from reelwright.data.packs import remote as remote_packs
from reelwright.data.packs.recordings import FrameRange, packed_recordings
from reelwright.io import remote, remote_cache, remote_lease
from reelwright.io.urls import as_path, storage_url
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.tasks.forecast.windows import Windows

pytestmark = pytest.mark.xdist_group("s3")
slow = pytest.mark.slow
TINY = {"model": "ir-csn-26", "steps": 4, "frames": 4, "size": 32, "clips": 1, "precision": "fp32", "batch_size": 4}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not (program := shutil.which("weed")):
        pytest.skip("needs an S3 server: SeaweedFS's weed is not on the PATH")
    pytest.importorskip("s3fs")
    running = S3Server(program, tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in running.environment.items():
            patch.setenv(name, value)
        running.start()
        try:
            running.wait()
            yield running
        finally:
            running.stop()


@pytest.fixture
def url(server, tmp_path):
    return f"s3://{BUCKET}/{tmp_path.name}"


@pytest.fixture
def other_machine(tmp_path, monkeypatch):
    """Each call gives an empty cache."""
    numbers = itertools.count()

    def move():
        monkeypatch.setenv("REELWRIGHT_CACHE", str(folder := tmp_path / f"cache-{next(numbers)}"))
        return folder

    return move


@pytest.fixture(scope="module")
def packs(server, shapes, tmp_path_factory):
    """The same pack on a disk and on the server."""
    local = rw.pack(shapes, tmp_path_factory.mktemp("packs") / "shapes")
    put(server, local.path, stored := f"s3://{BUCKET}/shapes-pack")
    return local, stored


def put(server, folder, url):
    for path in folder.rglob("*"):
        if path.is_file():
            server.client().pipe_file(f"{url}/{path.relative_to(folder).as_posix()}", path.read_bytes())


def epoch_of(data, workers=0):
    return rw.clip_loader(rw.ClipDataset(data, 4, size=32, train=True), 4, workers)


def by_id(batches):
    return {id_: clip.numpy().tobytes() for batch in batches for id_, clip in zip(batch.ids, batch.frames, strict=True)}


def test_a_url_survives_becoming_a_path():
    assert storage_url(Path("s3://bucket/a b/")) == storage_url("s3://bucket/a b") == "s3://bucket/a b"
    assert str(as_path(Path("gs://bucket/a")) / "b") == "gs://bucket/a/b"
    assert not any(map(storage_url, ["./s3://bucket/a", "s3:", "s3://", "https://host/a", "c:/a", None]))


def test_a_url_in_a_local_list_is_never_requested(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_client", lambda url: pytest.fail("a request was made"))
    monkeypatch.chdir(tmp_path)
    Path("list.csv").write_text("path,label\ns3://bucket/a.mp4,a\ns3://bucket/b.mp4,b\n")
    errors = [(p.code, "only below --root" in p.remedy) for p in rw.check("list.csv").problems if p.severity == "error"]
    assert errors == [("missing", True)] * 2


def test_a_settings_file_keeps_its_urls(tmp_path):
    (file := tmp_path / "settings.toml").write_text('root = "s3://bucket/videos"\nval = "gs://bucket/val"\n')
    plain = train_config(file).to_dict()
    assert (plain["root"], plain["val"]) == ("s3://bucket/videos", "gs://bucket/val")


@slow
def test_other_outputs_refuse_a_url(shapes, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("show", shapes, "--limit", 1, "--out", "s3://bucket/sheet.png")
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "s3://bucket/sheet.png: only packs and run folders" in result.err


def test_the_remote_order_stays_in_windows_and_depends_only_on_the_step(monkeypatch):
    rows, pieces = list(range(0, 600, 2)), np.arange(600) // 10

    def steps(first, given):
        return list(itertools.islice(endless_batches(rows, 7, 1, first, given), 100 - first))

    assert steps(0, pieces) == steps(0, None)  # it fits one window
    monkeypatch.setattr(shuffling, "PIECES_PER_WINDOW", 12)
    assert steps(0, pieces)[50:] == steps(50, pieces)
    epochs = np.array([draw.row for step in steps(0, pieces) for draw in step][:600]).reshape(2, 5, 60)
    assert all(sorted(epoch.flat) == rows for epoch in epochs)
    windows = {frozenset(pieces[window]) for epoch in epochs for window in epoch}
    assert [len(window) for window in windows] == [12] * 10


@slow
@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_remote_pack_gives_the_batches_of_the_local_one(packs, other_machine, start):
    other_machine()
    local, stored = packs
    loader = epoch_of(stored, {None: 0, "fork": 2, "spawn": 1}[start])
    if start:
        loader._processes.multiprocessing_context = start
    for ours, theirs in zip(loader, epoch_of(local), strict=True):
        assert ours.ids == theirs.ids
        assert torch.equal(ours.frames, theirs.frames)
    loader.close()


@slow
def test_a_small_cache_stays_small_and_each_piece_is_fetched_about_once(packs, other_machine, monkeypatch):
    cache, (local, stored), fetched, sizes = other_machine(), packs, [], []
    monkeypatch.setattr(remote_cache, "PIECE_BYTES", 8192)
    monkeypatch.setattr(remote_cache, "CACHE_BYTES", 60_000)
    monkeypatch.setattr(shuffling, "PIECES_PER_WINDOW", 3)
    loader, download = epoch_of(stored), remote.RemoteObject.download

    def counted(self, target, *span):
        download(self, target, *span)
        fetched.append(target)
        sizes.append(sum(path.stat().st_size for path in (cache / "remote" / "pieces").iterdir()))

    monkeypatch.setattr(remote.RemoteObject, "download", counted)
    assert by_id(loader) == by_id(epoch_of(local))
    assert max(sizes) <= 60_000 < sum(local.column("length"))
    assert len(fetched) <= 2 * len(set(fetched))


@slow
def test_a_cache_too_small_for_the_shuffle_is_named(packs, other_machine, monkeypatch, capsys):
    other_machine()
    monkeypatch.setenv("REELWRIGHT_CACHE_LIMIT", "3MB")
    assert by_id(epoch_of(packs[1])) == by_id(epoch_of(packs[0]))
    assert "the cache keeps 1.5 MB of it, so pieces may be fetched many times" in capsys.readouterr().err


@slow
@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_forecaster_reads_few_pieces_at_a_time(url, shapes, monkeypatch, exhaustive):
    pack = rw.pack(shapes, url, lossless=True, limit=12)
    data = forecast_data(pack, context=2, horizon=2)
    windows = Windows([FrameRange.whole(item) for item in packed_recordings(pack)], data.spec, data.augmentation)
    monkeypatch.setattr(remote_cache, "PIECE_BYTES", 1)
    monkeypatch.setattr(shuffling, "PIECES_PER_WINDOW", 6)
    epoch = windows.epoch(exhaustive)

    def steps(first):
        return list(itertools.islice(windows.training_windows(6, exhaustive, first), 2 * epoch // 6 - first))

    assert steps(0)[5:] == steps(5)
    starts = [(window.range_index, window.start) for step in steps(0) for window in step]
    run = 1 if exhaustive else 4  # 12 frames have 9 starts
    everything = [(video, start // run) for video in range(12) for start in range(0, 9, run)]
    assert sorted((video, start // run) for video, start in starts[:epoch]) == everything
    assert starts[:epoch] != starts[epoch:]

    monkeypatch.setattr(remote_cache, "PIECE_BYTES", 2**30)  # a piece is then a shard, which has 8 videos or 4
    monkeypatch.setattr(shuffling, "PIECES_PER_WINDOW", 1)
    shards = [pack.column("shard")[window.range_index] for step in steps(0) for window in step][:epoch]
    assert len(list(itertools.groupby(shards))) == len(set(shards)) == 2


@slow
def test_an_epoch_outlasts_a_restart_and_a_long_outage_is_named(server, packs, other_machine, monkeypatch):
    local, stored = packs
    monkeypatch.setattr(remote_cache, "PIECE_BYTES", 4096)
    other_machine()
    batches = iter(epoch_of(stored, workers=1))
    first = next(batches)
    server.stop()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(remote, "RETRY_SECONDS", 0.5)
            with pytest.raises(rw.ReelwrightError, match=r"^s3://.*the storage has failed"):
                rw.open_dataset(stored)
    finally:
        (restart := threading.Timer(1, server.start)).start()
    try:
        assert by_id([first, *batches]) == by_id(epoch_of(local))
    finally:
        restart.join()
        server.wait()


@slow
def test_packing_resumes_on_another_machine_and_no_stale_bytes_are_served(
    server, url, numbered, other_machine, monkeypatch, cli
):
    def killed(self):
        raise KeyboardInterrupt

    other_machine()
    with monkeypatch.context() as patch:
        patch.setattr(remote_packs._StagingFolder, "publish", killed)
        assert cli("pack", numbered, "--out", url).status == 130
    assert "did not finish" in cli("check", url).err
    other_machine()
    result = cli("pack", numbered, "--out", url, "--json")
    assert (result.json["pack"], result.json["videos"]) == (url, 4)
    assert "Reading and packing" not in result.err
    assert by_id(epoch_of(url)) == by_id(epoch_of(numbered))

    shutil.rmtree(numbered / "a")
    assert f"{url}: holds 2 videos" in cli("pack", numbered, "--out", url).err
    server.client().rm(url, recursive=True)
    rw.pack(numbered, url)  # other bytes under the same names
    assert by_id(epoch_of(url)) == by_id(epoch_of(numbered))
    write_video(numbered / "c" / "new.mp4", frames=5)
    assert "packing 1 video " in cli("pack", numbered, "--out", url).err
    assert by_id(epoch_of(url)) == by_id(epoch_of(numbered))
    assert sum(name.startswith("index-") for name in remote.list_folder(url)) == 1


@slow
def test_check_reads_the_stored_bytes_and_names_the_videos(server, url, numbered):
    pack = rw.pack(numbered, url)
    list(epoch_of(pack))
    assert rw.check(url).ok
    data = bytearray(server.client().cat_file(shard := f"{url}/shard-000000.tar"))
    data[pack.column("offset")[0] + pack.column("packet_offset")[0][0] + 9] ^= 1
    server.client().pipe_file(shard, bytes(data))
    assert str(numbered / "a" / "0.mp4") in [p.path for p in rw.check(url).problems if p.code == "damaged"]
    with pytest.raises(rw.ReelwrightError, match=f"{shard} fails its checksum"):
        rw.open_dataset(url)[0].video.frames([0])
    server.client().rm(shard)
    assert sum(p.code == "damaged" for p in rw.check(url).problems) == 4
    rw.pack(numbered, url)
    assert rw.check(url).ok


@slow
def test_a_stored_model_stays_until_its_replacement_is_complete(packs, url, other_machine, monkeypatch):
    def dying(self, saved=RunFolder.upload_if_remote):
        saved(self)
        if any(self.checkpoints.glob("*.last.*")):
            self._mirror._lease = None  # nothing more reaches the storage
            raise KeyboardInterrupt

    options = TINY | {"pretrained": False, "checkpoint_steps": 1}
    old = rw.train(packs[0], url, **options | {"steps": 1})
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "upload_if_remote", dying)
        with pytest.raises(KeyboardInterrupt):
            rw.train(packs[0], url, overwrite=True, **options)
    other_machine()
    assert same_weights(rw.load(url).module, old.module)
    new = rw.train(packs[0], url, **options)
    other_machine()
    assert same_weights(rw.load(url).module, new.module)
    assert not same_weights(new.module, old.module)
    found = rw.compare(url, url)
    assert (found.runs[0].run, found.differences[0].score) == (url, pytest.approx(new.metrics["accuracy"]))
    assert "scores.npz" in remote.list_recursive(url)
    assert not [name for name in remote.list_recursive(url) if "/" in name]


@slow
def test_a_run_resumes_on_another_machine(packs, url, shapes, tmp_path, other_machine, monkeypatch, cli):
    local, stored = packs
    whole = rw.train(local, tmp_path / "run", checkpoint_steps=2, pretrained=False, **TINY)
    saved = RunFolder.upload_if_remote

    def dying(self):
        saved(self)
        if any(self.checkpoints.glob("*.last.*")):
            self._mirror._lease = None  # nothing more reaches the storage
            raise KeyboardInterrupt

    other_machine()
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "upload_if_remote", dying)
        with pytest.raises(KeyboardInterrupt):
            rw.train(stored, url, checkpoint_steps=2, pretrained=False, **TINY)
    assert any(".last." in name for name in remote.list_recursive(url))
    other_machine()
    with pytest.raises(rw.ReelwrightError, match=f"^{url}: its training did not finish"):
        rw.load(url)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
    result = cli("train", stored, "--out", url, "--no-pretrained", *flags, "--json")
    assert f"Resuming the unfinished run in {url}" in result.err
    assert (result.json["run"], result.json["report"]) == (url, f"{url}/report.html")
    assert set(remote.list_recursive(url)) == {p.name for p in whole.run.iterdir()} - {".lock"}

    other_machine()
    model = rw.load(url, precision="fp32")
    assert str(model.run) == url
    assert same_weights(model.module, whole.module)
    scored = cli("eval", url, stored, "--json").json
    assert (scored["videos"], scored["left_out"]) == (8, 32)
    remote.upload(video := next(shapes.rglob("*.mp4")), copy := f"{url}-video.mp4")
    assert model.predict(copy).probabilities == whole.predict(video).probabilities
    assert cli("predict", url, copy, "--json").json["predictions"][0]["path"] == copy
    assert cli("predict", url, copy, "--timeline").status == 0
    assert f"{url}: holds a finished run" in cli("train", stored, "--out", url, "--no-pretrained", *flags).err

    tuned = cli("train", stored, "--out", tmp_path / "b", "--config", f"{url}/settings.toml", "--weights", url)
    assert (tuned.status, "The output layer is kept" in tuned.err) == (0, True)
    assert json.loads((tmp_path / "b" / "run.json").read_text())["settings"]["weights"] == url


@slow
def test_a_second_machine_is_refused_until_the_first_is_dead(url, other_machine, monkeypatch):
    monkeypatch.setattr(remote_lease, "RENEW_SECONDS", 0.4)
    other_machine()
    with RunFolder(Path(url)).locked():
        for move in (lambda: None, other_machine):
            move()
            with pytest.raises(rw.ReelwrightError, match=f"^{url}: another command"), RunFolder(Path(url)).locked():
                pass
    remote.write(f"{url}/.lease", b"a machine that died")
    with RunFolder(Path(url)).locked():
        pass
    assert not remote.list_recursive(url)


@slow
def test_a_writer_that_was_cut_off_writes_nothing_after_another_has_finished(url):
    def cut_off(run):
        remote.remove(f"{url}/.lease")  # as the other does at its end
        run.write(RunRecord.model_construct(finished=True))

    with pytest.raises(rw.ReelwrightError, match="another command"), (run := RunFolder(Path(url))).locked():
        cut_off(run)
    assert "run.json" not in remote.list_recursive(url)


@slow
def test_wrong_places_and_credentials_are_named(server, url, numbered, cli, monkeypatch):
    remote.write(f"{url}/notes.txt", b"mine")
    assert f"{url}: is there already and is not a pack" in cli("pack", numbered, "--out", url).err
    assert f"{url}: is there already and is not a run" in cli("train", numbered, "--out", url).err
    assert f"{url}/none: there is no such file" in cli("check", f"{url}/none").err
    assert "s3://no-bucket/a: there is no such file" in cli("check", "s3://no-bucket/a").err
    assert f"{url}/none: is not a run folder" in cli("eval", f"{url}/none", numbered).err
    monkeypatch.setattr(remote, "_clients", {})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    result = cli("check", url)
    assert result.status == 1
    assert "Check the credentials" in result.err


@slow
def test_class_folders_lists_and_single_videos(server, url, numbered, tmp_path, other_machine, capsys):
    cache = other_machine()
    rows = "path,label,start,end\na/0.mp4,x,0,0.5\nb/0.mp4,y,0.2,0.8\n"
    (numbered / "list.csv").write_text(rows)
    put(server, numbered, url)
    data = rw.open_dataset(url)
    assert (data.name, data[0].id, data[0].labels, data[0].footage.name) == (
        url,
        "a/0.mp4",
        ("a",),
        f"{url}/a/0.mp4",
    )
    assert not (cache / "remote" / "pieces").exists()
    assert f"{url}: passed over 1 file with no video extension, such as {url}/list.csv" in capsys.readouterr().err
    assert by_id(epoch_of(url)) == by_id(epoch_of(numbered))
    assert (rw.open_video(f"{url}/a/1.mp4").frames([3]) == rw.open_video(numbered / "a" / "1.mp4").frames([3])).all()
    assert len(rw.open_dataset(f"{url}/a/1.mp4")[0].video) == 9

    wanted = by_id(epoch_of(rw.open_dataset(numbered / "list.csv", background="none")))
    assert by_id(epoch_of(rw.open_dataset(f"{url}/list.csv", background="none"))) == wanted
    (own := tmp_path / "own.csv").write_text(f"path,label\na/1.mp4,x\nb/gone.mp4,y\n{url}/a/0.mp4,y\n{url}-b/a.mp4,y\n")
    remote.upload(numbered / "a" / "0.mp4", f"{url}-b/a.mp4")  # there, but not below the root
    missing = [p.path for p in rw.check(own, root=url).problems if p.code == "missing"]
    assert (len(missing), missing[0], missing[1][-8:]) == (2, f"{url}/b/gone.mp4", "-b/a.mp4")

    remote.upload(write_video(tmp_path / "new.mp4", frames=5), f"{url}/a/1.mp4")
    remote.remove(f"{url}/b/1.mp4")
    capsys.readouterr()
    assert rw.ClipDataset(url, 4, size=32).pack.column("frames") == [70, 5, 33]
    assert "packing 1 video " in capsys.readouterr().err


@slow
def test_frames_masks_and_arrays(server, url, tmp_path):
    folder = tmp_path / "data"
    size = rw.open_video(write_video(folder / "masked" / "a.mp4", frames=3)).size
    for name in ("masked/a", "frames/one"):
        (folder / name).mkdir(parents=True)
        for number in range(3):
            Image.fromarray(np.tri(*size, number, np.uint8)).save(folder / name / f"{number:05d}.png")
    (folder / "list.csv").write_text("path,label\nframes/one,x\n")
    np.save(folder / "x.npy", values := np.random.default_rng(0).integers(0, 255, (2, 5, 16, 16, 3), np.uint8))
    put(server, folder, url)
    assert (rw.pack(f"{url}/masked", f"{url}-pack")[0].masks == rw.open_dataset(folder / "masked")[0].masks).all()
    model = rw.train(f"{url}-pack", f"{url}-run", **SMALL, frames=3, batch_size=1, steps=2)
    assert same_weights(model.module, rw.load(f"{url}-run").module)
    assert rw.open_dataset(f"{url}/masked/a.mp4", masks=f"{url}/masked/a")[0].mask_frames == (0, 1, 2)
    assert len(rw.open_dataset(f"{url}/list.csv")[0].video) == 3
    for stored in (values, 255 - values):
        np.save(folder / "x.npy", stored)
        remote.upload(folder / "x.npy", f"{url}/x.npy")
        assert (rw.open_dataset(f"{url}/x.npy")[1].video.frames([2]) == stored[1, 2]).all()
