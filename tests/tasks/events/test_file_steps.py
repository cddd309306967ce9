import random
import shutil

import av
import numpy as np
import pytest
import torch
from coded_videos import KINDS, count_packets, random_video, scramble_packet
from drawn import difference, ffmpeg_frames, write_video
from hypothesis import given
from hypothesis import strategies as st

import reelwright as rw
from reelwright.config.data import PackSettings
from reelwright.data.loader.sampling import Sampling
from reelwright.encoders.features.catalogue import EncoderSet, describe
from reelwright.io.errors import VideoError
from reelwright.media import parallel_decoding
from reelwright.media.streaming import TimedFrame, stream_source
from reelwright.media.video_source import VideoFile
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.events import features, file_steps
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.file_steps import FileSteps, frames_of_steps
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.events.steps import Picture, StepMaker
from reelwright.tasks.streaming import FramePicker
from reelwright.tasks.timelines.reading import frames_with_progress

CLOSED_GOPS = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}


def spec_of(fps=25 / 3, frames=3):
    return StepSpec(fps=fps, frames=frames, size=(32, 48), pack=PackSettings())


def fed_live(timed_frames, spec, fps):
    maker = StepMaker("v", spec, PackSettings(), fps)
    return np.stack([*(step for frame in timed_frames for step in maker.add(frame)), *maker.finish()]), maker.seconds


def steps_of(path, spec, first=0, **options):
    video = FileSteps(VideoFile(str(path)), spec, PackSettings(), **options)
    return np.stack(list(video.steps(first))), video


@given(
    st.lists(st.sampled_from([1, 1, 1, 2, 0.3, 11]), max_size=40),
    st.sampled_from([0.5, 4, 25, 29.97]),
    st.sampled_from([1.5, 10, 12]),
    st.sampled_from([3, 6, 9, 24]),
)
def test_the_plan_takes_the_frames_that_a_stream_does(gaps, fps, rate, frames):
    times = np.cumsum([0.0, *gaps]) / fps
    spec = spec_of(rate, frames)
    maker = StepMaker("v", spec, PackSettings(), fps)
    maker._picture = lambda timed: Picture(np.full((1, 1), timed.frame, np.uint8), np.zeros((1, 1, 3), np.uint8))
    timed_frames = (TimedFrame(seconds, number, None) for number, seconds in enumerate(times))
    steps = [*(step for frame in timed_frames for step in maker.add(frame)), *maker.finish()]
    assert frames_of_steps(times, fps, spec).tolist() == [step[:7, 0, 0].tolist() for step in steps]


@pytest.mark.parametrize(
    "seed", [100, 102, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(103, 103 + KINDS))]
)
def test_a_file_gives_the_steps_of_all_its_frames_from_any_step_and_in_any_threads(tmp_path, monkeypatch, seed):
    path = random_video(tmp_path, seed)
    rng = random.Random(seed)
    spec = spec_of(rng.choice([25 / 3, 12.5, 10]), rng.choice([3, 3, 12]))
    stream = stream_source(VideoFile(str(path)), "auto")
    expected, seconds = fed_live(list(stream.timed_frames()), spec, stream.fps)
    monkeypatch.setattr(file_steps, "VideoSteps", None)
    for threads, first in [(1, 0), (4, 0), (2, rng.randrange(len(expected)))]:
        monkeypatch.setattr(parallel_decoding, "decoding_threads", lambda threads=threads: threads)
        steps, video = steps_of(path, spec, first)
        assert np.array_equal(steps, expected[first:])
        assert video.seconds == pytest.approx(seconds)


@pytest.mark.parametrize(("matrix", "levels"), [(2, 0), (1, 1), (1, 2), (9, 1)])
def test_steps_look_like_those_of_ffmpegs_frames(tmp_path, ffmpeg, matrix, levels):
    path = write_video(tmp_path / "a.mp4", 9, colorspace=matrix, color_range=levels)
    exact = ["-sws_flags", "accurate_rnd+full_chroma_int"]
    frames = [TimedFrame.of(n / 25, frame) for n, frame in enumerate(ffmpeg_frames(ffmpeg, path, (64, 96), exact))]
    assert difference(steps_of(path, spec_of())[0], fed_live(frames, spec_of(), 25)[0]) < 0.7


def test_a_timeline_decodes_the_frames_that_it_takes(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", 60, options=CLOSED_GOPS)
    with av.open(str(path)) as container:
        expected = [frame.to_ndarray() for frame in container.decode()]
    decoded = count_packets(monkeypatch)
    sampling = Sampling(8, fps=6)
    picker = FramePicker(sampling, 25)
    frames = list(frames_with_progress(stream_source(VideoFile(str(path)), "auto"), None, None, sampling))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(60) / 25)
    for number, frame in enumerate(frames):
        assert not picker.copies(frame.seconds) or np.array_equal(frame.frame.to_ndarray(), expected[number])
    assert 15 <= len(decoded) < 45


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Return a function that starts to read a video's features, in pieces of four steps."""
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(features, "PIECE_STEPS", 4)
    extractor = StepExtractor(EncoderSet(describe(["kinematics"])), Hardware("cpu", "fp32", 0))
    cached = features.CachedExtractor(extractor, spec_of(), "data")
    return lambda path: features.VideoFeatures(cached, VideoFile(str(path)), PackSettings())


def test_after_a_kill_decoding_starts_at_the_first_missing_piece(tmp_path, monkeypatch, read):
    path = write_video(tmp_path / "a.mp4", 120, options=CLOSED_GOPS)
    pieces = read(path).pieces()
    begun = [next(pieces), next(pieces)]
    pieces.close()
    decoded = count_packets(monkeypatch)
    video = read(path)
    resumed = torch.cat(list(video.pieces()))
    assert (min(decoded), video.seconds) == pytest.approx((60 / 25, 120 / 25))  # step 8 looks back to frame 60
    shutil.rmtree(tmp_path / "cache" / "features")
    assert torch.equal(resumed, torch.cat(list(read(path).pieces())))
    assert torch.equal(resumed[:8], torch.cat(begun))


def test_damage_is_reported_by_every_run(tmp_path, read):
    path = write_video(tmp_path / "a.mp4", 120, options=CLOSED_GOPS)
    scramble_packet(path, 49)
    assert len(rw.open_video(path, allow_damage=True)) >= 119
    for _ in range(2):
        video = read(path)
        assert len(torch.cat(list(video.pieces()))) == 14
        with pytest.raises(VideoError, match="damaged near frame"):
            video.raise_fault()
