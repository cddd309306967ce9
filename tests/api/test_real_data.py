import csv
import random
import zlib

import numpy as np
import pytest
from drawn import difference, ffmpeg_frames

import reelwright as rw

pytestmark = pytest.mark.slow


# HDR as FFmpeg shows it with SDR's white at 203 nits.
AS_SDR = ["-vf", "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709:t=bt709,format=gbrp"]


def check_against_ffmpeg(video, ffmpeg, hdr=False):
    checksums = []
    for ours, theirs in zip(video, ffmpeg_frames(ffmpeg, video.name, video.size, AS_SDR * hdr), strict=True):
        compared = theirs.max(2) < 200 if hdr else np.s_[::3, ::3]  # FFmpeg clips the highlights that we roll off
        assert difference(ours[compared], theirs[compared]) < (2 if hdr else 1), video.name
        checksums.append(zlib.crc32(np.ascontiguousarray(ours)))
    for number in random.Random(0).sample(range(len(video)), min(len(video), 12)):
        assert zlib.crc32(video.frames([number])) == checksums[number], (video.name, number)


def test_odd_videos(real_data, ffmpeg, monkeypatch):
    monkeypatch.setattr("reelwright.media.file_video._BRIEF_PIXELS", 0)  # or most would be scanned in full
    with (real_data / "odd_videos" / "files.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        path = real_data / "odd_videos" / row["file"]
        if row["frames"] == "0":
            with pytest.raises(rw.ReelwrightError, match="no video stream"):
                rw.open_video(path)
        elif "damaged" in row["note"]:
            with pytest.raises(rw.ReelwrightError, match="damaged near frame"):
                rw.open_video(path)
            assert len(rw.open_video(path, allow_damage=True)) == int(row["frames"])
        else:
            video = rw.open_video(path)
            assert (len(video), *video.size) == (int(row["frames"]), int(row["height"]), int(row["width"]))
            check_against_ffmpeg(video, ffmpeg, hdr="HDR" in row["note"])


def test_phone_videos(real_data, ffmpeg, tmp_path):
    data = rw.open_dataset(real_data / "skateboard")
    assert len(data) == 12
    for example, packed in zip(data, rw.pack(data, tmp_path / "pack"), strict=True):
        check_against_ffmpeg(example.video, ffmpeg)
        height, width = packed.video.size
        scale = ["-vf", f"scale={width}:{height}:flags=area"]
        for ours, theirs in zip(
            packed.video, ffmpeg_frames(ffmpeg, packed.video.name, (height, width), scale), strict=True
        ):
            assert difference(ours, theirs) < 6, example.id


def test_the_default_for_steps_learns_weizmann_actions_of_unseen_people(real_data, tmp_path):
    model = rw.train(real_data / "weizmann.csv", tmp_path / "run", folds=3, steps=40, frames=8, fps=8)
    assert model.metrics["accuracy"] >= 0.94


@pytest.mark.xdist_group("fight")
def test_fight_beats_guessing_and_originals_get_the_packs_labels(real_data, tmp_path):
    model = rw.train(real_data / "fight.csv", tmp_path / "run", folds=5, minutes=1)
    assert model.metrics["accuracy"] >= 0.78
    data = rw.open_dataset(real_data / "fight.csv")[::5]
    pairs = zip(model.evaluate(data, split="all").predictions, model.predict(data), strict=True)
    assert np.mean([packed.label == original.label for packed, original in pairs]) >= 0.95


def test_a_briefly_trained_segmenter_tracks_unseen_objects_better_than_label_propagation(real_data, tmp_path):
    model = rw.train(real_data / "davis", tmp_path / "run", steps=40)
    assert model.metrics["jf"] >= 0.64
