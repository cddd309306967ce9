"""Videos in image files: stacks, animations, and frames of more than 8 bits."""

import json
import pickle

import av
import cv2
import numpy as np
import pytest
from drawn import numbers_of, picture, write_video
from PIL import Image

import reelwright as rw

RAMP = np.tile(np.linspace(0, 1, 32), (16, 1))


def save_stack(path, frames, **how):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, lossless=True, **how)
    return path


def save_frames(folder, frames, suffix=".png"):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames):
        assert cv2.imwrite(str(folder / f"{number}{suffix}"), frame[..., ::-1] if frame.ndim == 3 else frame)
    return folder


def ramp(white):
    return (RAMP * white).round().astype(np.uint16)


@pytest.mark.parametrize("name", ["a.tif", "a.webp", "a.png"])
def test_every_frame_is_read_exactly_in_any_order(tmp_path, name):
    frames = np.stack([picture(number) for number in range(6)])
    video = pickle.loads(pickle.dumps(rw.open_video(save_stack(tmp_path / name, frames, duration=50))))
    for number in (4, 1, 5, 0):
        assert np.array_equal(video.frames([number])[0], frames[number])
    assert (len(video), video.timed) == (6, name != "a.tif")


@pytest.mark.parametrize("name", ["a.webp", "a.png"])
def test_an_animation_keeps_its_own_times(tmp_path, name):
    path = save_stack(tmp_path / name, map(picture, range(4)), duration=[100, 50, 200, 100])
    assert rw.open_video(path, source_fps=7).timestamps == pytest.approx([0, 0.1, 0.15, 0.35])


def test_class_folders_hold_stacks_animations_and_folders_of_frames(tmp_path):
    names = ["x/a.tif", "x/b.TIFF", "y/c.webp", "y/d.png", "y/e.apng"]
    for name in names:
        save_stack(tmp_path / "data" / name, map(picture, range(5)), duration=40)
    save_frames(tmp_path / "data" / "y" / "f", map(picture, range(5)))
    for data in (rw.open_dataset(tmp_path / "data"), rw.pack(tmp_path / "data", tmp_path / "pack")):
        found = [(example.id, example.labels, numbers_of(example.video)) for example in data]
        assert found == [(name, (name[0],), [0, 1, 2, 3, 4]) for name in [*names, "y/f"]]


def test_a_list_cuts_a_stack_by_the_given_rate(tmp_path):
    save_stack(tmp_path / "a.tif", map(picture, range(9)))
    (tmp_path / "list.csv").write_text("path,start,end,label\na.tif,1,2,move\n")
    data = rw.open_dataset(tmp_path / "list.csv", source_fps=3, background="rest")
    assert sorted(numbers_of(example.video) for example in data) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_a_model_answers_for_a_stack_as_for_its_frames(untrained, tmp_path):
    frames = [picture(3 * number).astype(np.uint16) * 16 for number in range(10)]
    assert cv2.imwritemulti(str(tmp_path / "a.tif"), [frame[..., ::-1] for frame in frames])
    folder = save_frames(tmp_path / "frames", [picture(3 * number) for number in range(10)])
    (expected,) = untrained.predict([folder], source_fps=10)
    found = untrained.predict(tmp_path / "a.tif", source_fps=10, value_range=(0, 4080))
    assert found.probabilities == expected.probabilities
    assert max(event.end for event in untrained.timeline(tmp_path / "a.tif", source_fps=10, threshold=0.01)) == 1


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("ImageJ=1.54\nimages=6\nchannels=2\nframes=3\n", "hyperstack"),
        ('<OME><Pixels SizeC="1" SizeZ="3" SizeT="2"/></OME>', "hyperstack"),
        ("ImageJ=1.54\nimages=900\nframes=900\n", "declares 900 images"),
    ],
)
def test_pages_that_are_not_the_frames_are_refused(tmp_path, description, cause):
    with pytest.raises(rw.ReelwrightError, match=cause):
        rw.open_video(save_stack(tmp_path / "a.tif", [ramp(4095)] * 6, description=description))


@pytest.mark.parametrize("name", ["a.tif", "a.webp"])
def test_a_stack_that_is_cut_short_is_damaged(tmp_path, name):
    path = save_stack(tmp_path / name, map(picture, range(6)), duration=40)
    whole = path.read_bytes()
    for share in (0.3, 0.5, 0.67, 0.9):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(rw.ReelwrightError, match=f"{name}: .*(does not decode|not a picture)"):
            list(rw.open_video(path))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("white", [1023, 4095, 16383, 65535])
def test_deep_frames_fill_the_range_with_no_flag(tmp_path, suffix, colour, white):
    shares = np.stack([RAMP, RAMP / 2, 1 - RAMP], axis=2) if colour else RAMP[..., None]
    folder = save_frames(tmp_path / "a", [(shares * white).round().astype(np.uint16).squeeze()] * 2, suffix)
    assert np.abs(rw.open_dataset(folder)[0].video.frames([1]) - 255 * shares).max() < 0.7


def test_a_dim_frame_and_a_dim_video_stay_dim(tmp_path):
    save_frames(tmp_path / "x" / "a", [ramp(400), ramp(4000), ramp(400)])
    save_frames(tmp_path / "x" / "b", [ramp(1000)] * 4)
    stack = save_stack(tmp_path / "y" / "c.tif", [ramp(500), ramp(2000)])

    def brightest(data, **options):
        return [[frame.max() for frame in example.video] for example in rw.open_dataset(data, **options)]

    assert brightest(tmp_path / "x") == [[25, 249, 25], [62] * 4]
    assert brightest([stack, tmp_path / "x"]) == [[31, 125], [25, 249, 25], [62] * 4]
    assert brightest([stack, tmp_path / "x"], value_range="0,5100") == [[25, 100], [20, 200, 20], [50] * 4]
    assert [frame.max() for frame in rw.open_video(stack)] == [62, 249]
    assert [frame.max() for frame in rw.open_video(stack, value_range=(0, 5100))] == [25, 100]


def test_a_range_applies_to_16_bit_grey_video(tmp_path):
    def draw(number, size):
        return av.VideoFrame.from_ndarray(ramp(4000), "gray16le")

    path = write_video(tmp_path / "a.mkv", 2, "ffv1", size=RAMP.shape, pix_fmt="gray16le", draw=draw)
    assert "--value-range" in rw.open_video(path).warnings[0].remedy
    expected = 255 * (2 * RAMP[..., None] - 0.5).clip(0, 1)
    assert np.abs(rw.open_video(path, value_range=(1000, 3000)).frames([1]) - expected).max() < 1.5
    pack = rw.pack(path, tmp_path / "pack", lossless=True, value_range=(1000, 3000))
    assert np.abs(pack[0].video.frames([1]) - expected).max() < 1.5
    assert pack.value_range == (1000, 3000)


def test_16_bit_grey_videos_share_a_detected_range(tmp_path):
    for name, tops in {"dim": [1000] * 30, "late": [500] * 20 + [4000] * 10}.items():
        frames = [av.VideoFrame.from_ndarray(ramp(top), "gray16le") for top in tops]
        options = {"size": RAMP.shape, "pix_fmt": "gray16le", "draw": lambda number, _, frames=frames: frames[number]}
        write_video(tmp_path / "videos" / f"{name}.mkv", 30, "ffv1", **options)
    data = rw.open_dataset(tmp_path / "videos")
    assert data.value_range == (0, 4095)
    assert [int(example.video.frames([-1]).max()) for example in data] == pytest.approx([62, 249], abs=1)
    clipped = rw.open_video(tmp_path / "videos" / "late.mkv", value_range=(0, 1023))
    assert [warning.code for warning in clipped.warnings] == ["value-range"]


def test_a_thumbnail_in_each_frame_does_not_make_it_a_stack(tmp_path):
    for number in range(3):
        save_stack(tmp_path / "a" / f"{number}.tif", [picture(number), picture(0, (16, 24))])
    assert [numbers_of(example.video) for example in rw.open_dataset(tmp_path)] == [[0, 1, 2]]


def test_a_stack_of_floats_is_read(tmp_path):
    video = rw.open_video(save_stack(tmp_path / "a.tif", [RAMP.astype(np.float32) * share for share in (1, 0.2)]))
    assert [frame.max() for frame in video] == [255, 51]


def test_14_bit_values_in_an_array_fill_the_range():
    assert rw.open_dataset(np.stack([ramp(16383)] * 5), axes="THW")[0].video.frames([0]).max() == 255


def test_a_pack_keeps_its_range_and_a_new_range_packs_again(tmp_path):
    folder = save_frames(tmp_path / "a", [ramp(4000)] * 2)
    rw.pack(folder, tmp_path / "pack")
    assert rw.open_dataset(tmp_path / "pack").value_range == (0, 4095)
    (example,) = rw.pack(folder, tmp_path / "pack", value_range=(0, 8000))
    assert example.video.frames([0]).max() == pytest.approx(128, abs=4)


@pytest.mark.slow
def test_a_run_keeps_the_range_of_its_frames(tmp_path):
    for number in range(8):
        frames = [picture(number + (-1) ** number * step + 9).astype(np.uint16) * 16 for step in range(4)]
        save_frames(tmp_path / "data" / "ab"[number % 2] / str(number), frames)
    model = rw.train(tmp_path / "data", tmp_path / "run", pretrained=False, steps=2, frames=4, size=48)
    dim = save_frames(tmp_path / "dim", [picture(step).astype(np.uint16) * 2 for step in range(4)])
    answers = [model.predict([dim], **how)[0] for how in ({}, {"value_range": "0,4095"}, {"value_range": "0,511"})]
    assert answers[0].probabilities == answers[1].probabilities != answers[2].probabilities


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", [{"task": "forecast", "context": 2, "horizon": 1}, {"task": "segment", "pretrained": False, "frames": 3}]
)
def test_forecasters_and_segmenters_keep_the_range_too(tmp_path, how):
    mask = (RAMP > 0.5).astype(np.uint8).repeat(2, axis=0)
    for number in range(3):
        frames = [np.roll(ramp(4000 - 900 * number), step, axis=1).repeat(2, axis=0) for step in range(5)]
        save_frames(tmp_path / "data" / "frames" / str(number), frames)
        save_frames(tmp_path / "data" / "masks" / str(number), [np.roll(mask, step, axis=1) for step in range(5)])
    rw.train(tmp_path / "data", tmp_path / "run", steps=1, batch_size=1, **how)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["value_range"] == [0, 4095]
