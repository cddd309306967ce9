"""Decodes one source once, and makes from it every clip that is wanted and all that the checks need."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.config.settings import PackSettings
from reelwright.data.packs.encode import Encoder
from reelwright.data.packs.layout import valid_text
from reelwright.data.packs.packed_masks import encode_masks
from reelwright.io.errors import Problem, ReelwrightError, VideoError
from reelwright.media.container import unreadable
from reelwright.media.excerpt import WHOLE, Excerpt, Span
from reelwright.media.fingerprint import clip_digest
from reelwright.media.masks import part_of
from reelwright.media.picture import Converter, Pixels
from reelwright.media.scan import Facts
from reelwright.media.signature import Magnifier, Watcher
from reelwright.media.timing import Timing, pace
from reelwright.media.video_source import Arrays, Original


@dataclass(frozen=True)
class Track:
    mp4: bytes
    arrays: bytes
    """Features or masks."""
    row: dict[str, Any]
    """Its columns of the track table, but for those that say where it lies."""


@dataclass(frozen=True)
class Job:
    original: Original
    spans: list[Span | None]
    settings: PackSettings


def make_tracks(job: Job) -> Sequence[Track | Problem]:
    """One for each span."""
    try:
        return _video_tracks(job) if job.original.has_pictures else [_feature_track(job.original)] * len(job.spans)
    except VideoError as error:
        problem = error.problem
    except ReelwrightError:
        raise
    except Exception as error:  # whatever one file makes a library raise must not end the scan
        problem = unreadable(job.original.name, f"reading it failed ({type(error).__name__}: {error})").problem
    return [problem] * len(job.spans)


def _npz(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def stored_arrays(npz: bytes) -> Arrays:
    """Raises ValueError for damage. np.load would trust an array's header before the archive's checksum is seen."""
    try:
        with zipfile.ZipFile(io.BytesIO(npz)) as archive:
            return {"features": np.load(io.BytesIO(archive.read("features.npy")), allow_pickle=False)}
    except Exception as error:  # zipfile has a kind of error for each field that can be wrong
        raise ValueError(str(error)) from error


def _feature_track(original: Original) -> Track:
    arrays = original.arrays()
    steps, width = arrays["features"].shape
    row = {"track": "features", "frames": steps, "fps": 1.0, "timed": False, "source_codec": "features", "warnings": []}
    sizes = {"height": 1, "width": width, "source_height": 1, "source_width": width}
    return Track(b"", _npz(arrays), row | sizes | {"source_digest": original.content_digest()})


class _Running:
    """Takes the frames of one span as they pass."""

    def __init__(self, start: int, first: VideoFrame, lossless: bool) -> None:
        self.start, self._encoder, self._watcher = start, Encoder(first, lossless), Watcher()

    def add(self, frame: VideoFrame, seconds: float, look_closer: Callable[[], Pixels | None]) -> None:
        self._encoder.add(frame)
        self._watcher.see(frame, seconds, look_closer)

    def finish(self, name: str, seconds: NDArray[np.float64], fps: float) -> "_Clip":
        seconds = seconds - seconds[0]
        (mp4, row), (signature, warnings) = self._encoder.finish(seconds, fps), self._watcher.conclude(name, seconds)
        return _Clip(
            mp4, row | {"hashes": signature.hashes.tobytes(), "scene": signature.scene.tobytes()}, seconds, warnings
        )


@dataclass(frozen=True)
class _Clip:
    """Holds no encoder, as a recording may have thousands of clips."""

    mp4: bytes
    row: dict[str, Any]
    seconds: NDArray[np.float64]
    warnings: list[Problem]


class _UnsoundClock(Exception):
    """Clips were cut by timestamps that the whole pass then showed to be wrong."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing


def _video_tracks(job: Job) -> list[Track | Problem]:
    try:
        clips, facts = _cut(job, None)
    except _UnsoundClock as unsound:
        clips, facts = _cut(job, unsound.timing)
    digest, names = job.original.content_digest(), job.original.frame_names()
    masks = job.original.masks_for(len(facts.timing.seconds), facts.geometry.upright_size)
    tracks: list[Track | Problem] = []
    for place, span in enumerate(job.spans):
        try:
            frames, notes = (span or WHOLE).frames(Excerpt(job.original, span).name, facts.timing)
        except VideoError as error:
            tracks.append(error.problem)
            continue
        clip, whole = clips[place], len(frames) == len(facts.timing.seconds)
        own = part_of(masks, frames, job.settings.region)
        found = [*facts.problems, *notes, *clip.warnings, *(own.warnings if own else ())]
        row = clip.row | _described(clip.seconds, facts, found)
        row["source_digest"] = digest if whole else clip_digest(digest, frames)
        row["frame_names"] = names and [valid_text(names[number]) for number in frames]
        stored, row["masks"] = encode_masks(own) if own else (b"", None)
        tracks.append(Track(clip.mp4, stored, row))
    return tracks


def _cut(job: Job, known: Timing | None) -> tuple[dict[int, _Clip], Facts]:
    """A clip for each span that holds frames, by the span's place. Times are as they come, unless they are known."""
    name, spans = job.original.name, [span or WHOLE for span in job.spans]
    scan, seconds = job.original.scan(), []
    waiting = sorted(range(len(spans)), key=lambda place: -spans[place].start)
    running: dict[int, _Running] = {}
    clips: dict[int, _Clip] = {}
    for number, decoded in enumerate(scan):
        if number == 0:
            convert = Converter.for_pack(name, scan.geometry, job.settings)
            magnifier = Magnifier(name, scan.geometry, job.settings)
        seconds.append(now := scan.seconds() if known is None else known.seconds[number])
        for place in [place for place in running if not spans[place].holds(number, now)]:
            times = np.array(seconds[running[place].start : number])
            clips[place] = running.pop(place).finish(name, times, len(times) / max(now - times[0], 1e-3))
        starting = []
        while waiting and replace(spans[waiting[-1]], end=np.inf).holds(number, now):
            starting += [place] if spans[place := waiting.pop()].holds(number, now) else []
        if running or starting:
            frame = convert(decoded)
            look_closer = magnifier.of(decoded)
            running |= {place: _Running(number, frame, job.settings.lossless) for place in starting}
            for clip in running.values():
                clip.add(frame, now, look_closer)
    timing = scan.facts.timing
    if known is None and any(job.spans) and not np.allclose(seconds, timing.seconds, rtol=0, atol=1e-9):
        raise _UnsoundClock(timing)
    clips |= {place: clip.finish(name, timing.seconds[clip.start :], timing.fps) for place, clip in running.items()}
    return clips, scan.facts


def _described(seconds: NDArray[np.float64], facts: Facts, warnings: list[Problem]) -> dict[str, Any]:
    whole = len(seconds) == len(facts.timing.seconds)
    fps, variable = (facts.timing.fps, facts.timing.variable) if whole else pace(seconds, facts.timing.fps)
    return {
        "track": "video",
        "frames": len(seconds),
        "fps": fps,
        "times": seconds,
        "timed": facts.timing.clock != "none",
        "source_codec": facts.codec,
        "source_height": facts.geometry.upright_size[0],
        "source_width": facts.geometry.upright_size[1],
        "source_variable_rate": variable,
        "warnings": [{"code": p.code, "message": valid_text(p.message), "remedy": p.remedy} for p in warnings],
    }
