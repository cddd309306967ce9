"""Good footage in which little happens gets no warning, and failed recordings and true copies are still found."""

import os

import av
import cv2
import numpy as np
import pytest
from drawn import write_video
from paths import TESTS

import reelwright as rw
from reelwright.data.checks.neighbours import hamming_distance
from reelwright.data.checks.similarity import match_known_videos
from reelwright.io.spool import CHUNK_ROWS
from reelwright.media.signature import SignatureBuilder

SIZE = (180, 320)
SKY = (np.array([110, 160, 220]) + np.linspace(0, 30, SIZE[0])[:, None, None] + np.zeros((*SIZE, 3))).astype(np.uint8)
ROOM = cv2.resize(np.random.default_rng(0).integers(40, 200, (9, 16, 3), np.uint8), SIZE[::-1])
NIGHT = np.full((*SIZE, 3), 3, np.uint8)


def crossed(ground, row, colour=0, side=2, count=25):
    """Something small goes right by a pixel a frame."""
    frames = np.repeat(ground[None], count, 0)
    for number, frame in enumerate(frames):
        frame[row : row + side, 60 + number : 60 + number + side] = colour
    return frames


def noisy(ground, seed):
    noise = np.random.default_rng(seed).integers(-3, 4, (25, *SIZE, 1))
    return (ground + noise).clip(0, 255).astype(np.uint8)


def watched(frames):
    builder = SignatureBuilder()
    for number, frame in enumerate(frames):
        builder.update(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24"), number / 25)
    signature, problems = builder.finish("clip", np.arange(len(frames)) / 25)
    return signature, [problem.code for problem in problems]


def is_copy(one, other):
    return bool(match_known_videos([watched(one)[0]], [25], [watched(other)[0]], [25]))


def blinking():
    frames = crossed(NIGHT, 90, 220)
    frames[np.arange(25) % 10 > 2] = NIGHT
    return frames


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        pytest.param(lambda: crossed(SKY, 50), [], id="bird"),
        pytest.param(lambda: crossed(NIGHT, 50, 220), [], id="lamp at night"),
        pytest.param(blinking, [], id="blinking lamp"),
        pytest.param(lambda: noisy(ROOM, 0), [], id="empty room"),
        pytest.param(lambda: [ROOM - number // 6 for number in range(25)], [], id="dusk"),
        pytest.param(lambda: [np.roll(ROOM // 16, 3 * number, 1) for number in range(25)], [], id="dim"),
        pytest.param(lambda: [ROOM] * 25, ["frozen"], id="frozen"),
        pytest.param(lambda: [NIGHT] * 25, ["black"], id="black"),
        pytest.param(lambda: noisy(NIGHT, 0), ["black"], id="lens cap"),
    ],
)
def test_only_a_failed_recording_is_frozen_or_black(make, wanted):
    assert watched(make())[1] == wanted


def test_other_quiet_clips_of_one_scene_are_no_copies():
    assert not is_copy(crossed(SKY, 50), crossed(SKY, 54))
    assert not is_copy(noisy(ROOM, 0), noisy(ROOM, 1))
    assert not is_copy(crossed(ROOM, 50, 255, side=40), crossed(ROOM, 53, 255, side=40))
    assert not is_copy(crossed(NIGHT, 50, (255, 0, 0), side=40), crossed(NIGHT, 50, (0, 130, 0), side=40))
    red, green = (crossed(ROOM, 50, colour, side=40, count=200)[::8] for colour in ((255, 0, 0), (0, 130, 0)))
    assert not is_copy(red, green)
    assert not is_copy(*([ROOM - step * number // 2 for number in range(25)] for step in (2, 3)))


def test_copies_of_quiet_clips_are_found():
    bird = crossed(SKY, 50)
    assert is_copy(bird, bird[7:])
    assert is_copy(bird, bird[:, :, ::-1])
    assert is_copy(noisy(ROOM, 0), noisy(ROOM, 0))
    assert is_copy([ROOM] * 25, [ROOM + 1] * 10)


def test_a_mirrored_copy_is_a_leak_and_no_conflict_of_labels(tmp_path):
    frames = crossed(ROOM, 50, 255, side=30)
    for name, own in {"train/right/a": frames, "val/left/b": frames[:, :, ::-1].copy()}.items():
        write_video(tmp_path / f"{name}.mp4", 25, size=SIZE, draw=lambda number, _, own=own: own[number])
    found = [problem for problem in rw.check(tmp_path).problems if problem.code != "class-absent"]
    assert [(problem.code, os.path.basename(problem.path)) for problem in found] == [("leak", "b.mp4")]


@pytest.mark.slow
def test_a_speck_in_a_4k_sky_is_seen(tmp_path):
    sky = cv2.resize(SKY, (3840, 2160))
    for row in (500, 600):

        def draw(number, _, row=row):
            frame = sky.copy()
            frame[row : row + 3, 900 + 9 * number : 903 + 9 * number] = 60
            return frame

        write_video(tmp_path / f"{row}.mp4", 12, size=sky.shape[:2], draw=draw, options={"preset": "ultrafast"})
    assert rw.check(tmp_path).problems == []


def test_a_pack_of_version_2_gets_its_mirrored_hashes_from_its_frames():
    pack = rw.open_dataset(TESTS / "formats" / "pack-v2")[3:]
    (signature,) = pack.signatures()
    mirrored, _ = watched(pack[0].video.frames(range(12))[:, :, ::-1])
    assert hamming_distance(signature.frames["mirrored_look"], mirrored.frames["look"])[1:].mean() < 0.05


def fidgeting(seed, noise_seed, count=75):
    """A patch of the room stirs by a few levels, with short rests, under noise that is nearly as strong."""
    stirs, noise = np.random.default_rng(seed), np.random.default_rng(noise_seed)
    frames = np.repeat(ROOM[None], count, 0).astype(np.float32)
    for number, frame in enumerate(frames):
        levels = 3 * stirs.normal(size=(6, 6)) + 3 * noise.normal(size=(6, 6))
        if number % 20 < 12:
            frame[60:120, 100:160] += cv2.resize(levels, (60, 60), interpolation=cv2.INTER_NEAREST)[..., None]
    return frames.round().astype(np.uint8)


def test_a_copy_is_found_whose_noise_is_as_strong_as_what_moves():
    original = watched(fidgeting(0, 1))[0]
    others = [watched(frames)[0] for frames in (fidgeting(2, 3), fidgeting(0, 4)[3:])]
    assert match_known_videos(others, [25, 25], [original], [25]) == {1: 0}


def test_a_recording_longer_than_what_is_held_in_memory_is_described_throughout():
    loop = np.random.default_rng(0).integers(0, 256, (35, 16, 16, 3), np.uint8)
    signature, codes = watched(np.tile(loop, (130, 1, 1, 1)))
    laps = signature.frames[["checksum", "means", "plain", "spot", "reach"]].reshape(130, 35)
    assert len(signature.frames) > CHUNK_ROWS
    assert (laps[1:-1] == laps[1]).all()
    assert (signature.frames["change"][:-5] != 0).all()
    assert codes == []
    assert watched(np.concatenate([loop, np.repeat(loop[:1], CHUNK_ROWS, 0)]))[1] == ["frozen"]
