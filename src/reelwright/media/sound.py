"""Reads a video file's sound on the clock of its frames."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.audio.resampler import AudioResampler
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream
from numpy.typing import NDArray

from reelwright.io.progress import warn
from reelwright.media.container import Location, open_stream

Samples = NDArray[np.float32]
"""They have the shape (channels, count)."""

_RATES = (44100, 48000)
_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}
"""Players and editors all take these rates and layouts. Other sound becomes 48 kHz, or stereo."""
_LEAD_SECONDS = 1.0
"""Decoding starts this much earlier, since a packet's sound depends on those before it."""
_JITTER_SECONDS = 0.02
"""Containers round their timestamps, so a smaller gap or overlap is none."""
_SILENCE_SAMPLES = 4096


@dataclass
class Sound:
    """The sound of a video file from some time on."""

    location: Location
    start: float
    """The seconds since the video's first frame."""
    clock_jumps: bool
    """Whether the file's timestamps start again, as in recordings that were joined. They then place nothing."""
    stream: int
    rate: int
    layout: str
    _warned: bool = False

    @classmethod
    def of(cls, location: Location, start: float, clock_jumps: bool) -> Self | None:
        """Return the file's default sound track, or None if it has none that can be decoded."""
        container, _ = open_stream(location)
        with container:
            tracks = [track for track in container.streams.audio if track.codec_context and track.sample_rate]
            if not tracks:
                if container.streams.audio:
                    warn(f"{location.name}: its sound cannot be decoded, and is left out. Convert it to AAC first.")
                return None
            track = max(tracks, key=lambda track: bool(track.disposition & Disposition.default))
            rate = track.sample_rate if track.sample_rate in _RATES else _RATES[-1]
            return cls(location, start, clock_jumps, track.index, rate, _LAYOUTS.get(track.channels, "stereo"))

    def samples(self) -> Generator[Samples, None, None]:
        """Yield pieces that follow each other without end. They are silent wherever the file has no sound."""
        silence = np.zeros((av.AudioLayout(self.layout).nb_channels, _SILENCE_SAMPLES), np.float32)
        given = 0
        for position, samples in self._placed():
            while given < position:
                yield (gap := silence[:, : position - given])
                given += gap.shape[1]
            if (new := samples[:, given - position :]).size:
                yield new
                given += new.shape[1]
        yield from itertools.repeat(silence)

    def _placed(self) -> Iterator[tuple[int, Samples]]:
        """Yield the decoded pieces, each with the number of its first sample, counted from `start`."""
        container, video = open_stream(self.location)
        with container:
            origin = _first_frame_seconds(self.location) + self.start
            if self.start > _LEAD_SECONDS and not self.clock_jumps:
                with suppress(av.FFmpegError):  # reading from the start only takes longer
                    container.seek(round((origin - _LEAD_SECONDS) * av.time_base))
            video.discard = Discard.all
            track = next(track for track in container.streams.audio if track.index == self.stream)
            position = None
            for frame in self._converted(self._decoded(container, track)):
                stated = None if frame.time is None else round((frame.time - origin) * self.rate)
                if position is None:
                    position = -round(self.start * self.rate) if stated is None else stated
                elif stated is not None and not self.clock_jumps:
                    position = stated if abs(stated - position) > _JITTER_SECONDS * self.rate else position
                yield position, np.asarray(frame.to_ndarray(), np.float32)
                position += frame.samples

    def _decoded(self, container: InputContainer, track: AudioStream) -> Iterator[AudioFrame]:
        decoded_any = False
        failed = False
        with suppress(av.FFmpegError, IndexError):  # reading the frames reports a damaged container
            for packet in container.demux(track):
                try:
                    for frame in packet.decode():
                        decoded_any = True
                        yield frame
                except av.FFmpegError:
                    failed = True
                    if decoded_any:  # a seek may land inside a packet, which is no damage
                        self._warn_of_damage()
        if failed and not decoded_any:
            self._warn_of_damage()

    def _warn_of_damage(self) -> None:
        if not self._warned:
            warn(f"{self.location.name}: some of its sound is damaged, and is silent in what is written.")
        self._warned = True

    def _converted(self, frames: Iterable[AudioFrame]) -> Iterator[AudioFrame]:
        """Resample the frames, whose format may change on the way, as it does in broadcasts."""
        for _, alike in itertools.groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.rate)):
            resampler = AudioResampler("fltp", self.layout, self.rate)
            for frame in itertools.chain(alike, [None]):
                yield from resampler.resample(frame)


def _first_frame_seconds(location: Location) -> float:
    """Return the time that the file's own clock gives to frame 0."""
    container, video = open_stream(location)
    with container:
        for packet in container.demux(video):
            with suppress(av.FFmpegError):  # a recording may begin between keyframes
                for frame in packet.decode():
                    return _start_seconds(video) if frame.time is None else frame.time
        return _start_seconds(video)


def _start_seconds(video: VideoStream) -> float:
    return float((video.start_time or 0) * (video.time_base or 0))
