"""Decodes one source once, and makes from it every clip that is wanted and all that the checks need."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.config.data import PackSettings, SurveySettings
from reelwright.data.packs.encode import Encoder
from reelwright.data.packs.layout import to_valid_utf8
from reelwright.data.packs.packed_masks import encode_masks
from reelwright.io.errors import Problem, ReelwrightError, VideoError
from reelwright.media.container import unreadable
from reelwright.media.conversion import Converter, Pixels
from reelwright.media.fingerprint import clip_digest
from reelwright.media.masks import slice_masks
from reelwright.media.scan import ScanResult
from reelwright.media.signature import DetailConverter, SignatureBuilder
from reelwright.media.subclip import FULL_SPAN, Span, Subclip
from reelwright.media.timing import Timing, measure_rate
from reelwright.media.video_source import Arrays, OriginalSource


@dataclass(frozen=True)
class Track:
    mp4: bytes
    arrays: bytes
    """The encoded features or masks."""
    row: dict[str, Any]
    """Its columns of the track table, except those that say where it is stored."""

    @property
    def nbytes(self) -> int:
        return len(self.mp4) + len(self.arrays)


@dataclass(frozen=True)
class Job:
    original: OriginalSource
    settings: PackSettings
    spans: list[Span | None]
    keys: list[str]
    """There is one key for each span."""


def make_tracks(job: Job) -> Sequence[Track | Problem]:
    """Return a track or a problem for each span."""
    try:
        return _video_tracks(job) if job.original.has_pictures else [_feature_track(job.original)] * len(job.spans)
    except VideoError as error:
        problem = error.problem
    except ReelwrightError:
        raise
    except Exception as error:  # whatever one file makes a library raise must not end the scan
        problem = unreadable(job.original.name, f"reading it failed ({type(error).__name__}: {error})").problem
    return [problem] * len(job.spans)


def _encode_arrays(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def decode_arrays(npz: bytes) -> Arrays:
    """Read an .npz, or raise ValueError. np.load would trust an array's header before the checksum is seen."""
    try:
        with zipfile.ZipFile(io.BytesIO(npz)) as archive:
            return {"features": np.load(io.BytesIO(archive.read("features.npy")), allow_pickle=False)}
    except Exception as error:  # zipfile has a kind of error for each field that can be wrong
        raise ValueError(str(error)) from error


def _feature_track(original: OriginalSource) -> Track:
    arrays = original.arrays()
    steps, width = arrays["features"].shape
    row = {"track": "features", "frames": steps, "fps": 1.0, "timed": False, "source_codec": "features", "warnings": []}
    sizes = {"height": 1, "width": width, "source_height": 1, "source_width": width}
    return Track(b"", _encode_arrays(arrays), row | sizes | {"source_digest": original.content_digest()})


class _ClipEncoder:
    """Encodes and hashes the frames of one span as they are decoded."""

    def __init__(self, start: int, first: VideoFrame, settings: PackSettings) -> None:
        self.start = start
        self._encoder = None if isinstance(settings, SurveySettings) else Encoder(first, settings.lossless)
        self._size = {"height": first.height, "width": first.width}
        self._signature = SignatureBuilder()

    def add(self, frame: VideoFrame, seconds: float, detailed_luma: Callable[[], Pixels | None]) -> None:
        if self._encoder:
            self._encoder.add(frame)
        self._signature.update(frame, seconds, detailed_luma)

    def finish(self, name: str, seconds: NDArray[np.float64], fps: float) -> "_Clip":
        seconds = seconds - seconds[0]
        mp4, row = self._encoder.finish(seconds, fps) if self._encoder else (b"", self._size)
        signature, warnings = self._signature.finish(name, seconds)
        row |= {"hashes": signature.hashes.tobytes(), "scene": signature.scene.tobytes()}
        return _Clip(mp4, row, seconds, warnings)


@dataclass(frozen=True)
class _Clip:
    """Holds a finished clip without its encoder, as a recording may have thousands of clips."""

    mp4: bytes
    row: dict[str, Any]
    seconds: NDArray[np.float64]
    warnings: list[Problem]


def _video_tracks(job: Job) -> list[Track | Problem]:
    clips, result = _encode_clips(job)
    digest = job.original.content_digest()
    names = job.original.frame_names()
    masks = job.original.masks_for(len(result.timing.seconds), result.geometry.upright_size)
    tracks: list[Track | Problem] = []
    for index, span in enumerate(job.spans):
        try:
            frames, span_warnings = (span or FULL_SPAN).frames(Subclip(job.original, span).name, result.timing)
        except VideoError as error:
            tracks.append(error.problem)
            continue
        clip = clips[index]
        is_whole = len(frames) == len(result.timing.seconds)
        clip_masks = slice_masks(masks, frames, job.settings.region)
        problems = [*result.problems, *span_warnings, *clip.warnings, *(clip_masks.warnings if clip_masks else ())]
        row = clip.row | _source_columns(clip.seconds, result, problems)
        row["source_digest"] = digest if is_whole else clip_digest(digest, frames)
        row["frame_names"] = names and [to_valid_utf8(names[number]) for number in frames]
        stored, row["masks"] = encode_masks(clip_masks) if clip_masks else (b"", None)
        tracks.append(Track(clip.mp4, stored, row))
    return tracks


def _encode_clips(job: Job, known: Timing | None = None) -> tuple[dict[int, _Clip], ScanResult]:
    """Return a clip for each span that holds frames, by the span's index. Timestamps are trusted unless `known`."""
    name = job.original.name
    spans = [span or FULL_SPAN for span in job.spans]
    scan = job.original.scan()
    seconds = []
    waiting = sorted(range(len(spans)), key=lambda index: -spans[index].start)
    running: dict[int, _ClipEncoder] = {}
    clips: dict[int, _Clip] = {}
    for number, decoded in enumerate(scan):
        if number == 0:
            convert = Converter.for_pack(name, scan.geometry, job.settings)
            detail = DetailConverter(name, scan.geometry, job.settings)
        now = scan.seconds() if known is None else known.seconds[number]
        seconds.append(now)
        for index in [index for index in running if not spans[index].contains(number, now)]:
            times = np.array(seconds[running[index].start : number])
            clips[index] = running.pop(index).finish(name, times, len(times) / max(now - times[0], 1e-3))
        starting = _pop_starting(waiting, spans, number, now)
        if running or starting:
            frame = convert(decoded)
            detailed_luma = detail.lazy_luma(decoded)
            running |= {index: _ClipEncoder(number, frame, job.settings) for index in starting}
            for clip in running.values():
                clip.add(frame, now, detailed_luma)
    timing = scan.result.timing
    if known is None and any(job.spans) and not np.allclose(seconds, timing.seconds, rtol=0, atol=1e-9):
        # The clips were cut by timestamps that the full pass has shown to be wrong.
        return _encode_clips(job, timing)
    clips |= {index: clip.finish(name, timing.seconds[clip.start :], timing.fps) for index, clip in running.items()}
    return clips, scan.result


def _pop_starting(waiting: list[int], spans: list[Span], number: int, seconds: float) -> list[int]:
    """Pop the spans that have started from the end of `waiting`, and return those that hold this frame."""
    starting = []
    while waiting and spans[waiting[-1]].has_started(number, seconds):
        index = waiting.pop()
        if spans[index].contains(number, seconds):
            starting.append(index)
    return starting


def _source_columns(seconds: NDArray[np.float64], result: ScanResult, warnings: list[Problem]) -> dict[str, Any]:
    whole = len(seconds) == len(result.timing.seconds)
    fps, variable = (result.timing.fps, result.timing.variable) if whole else measure_rate(seconds, result.timing.fps)
    return {
        "track": "video",
        "frames": len(seconds),
        "fps": fps,
        "times": seconds,
        "timed": result.timing.clock != "none",
        "source_codec": result.codec,
        "source_height": result.geometry.upright_size[0],
        "source_width": result.geometry.upright_size[1],
        "source_variable_rate": variable,
        "warnings": [{"code": p.code, "message": to_valid_utf8(p.message), "remedy": p.remedy} for p in warnings],
    }
