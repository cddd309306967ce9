"""Encodes frames in the form that the pack's reader is fast on."""

import io
import math
import zlib
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType, VideoFrame
from av.video.stream import VideoStream
from numpy.typing import NDArray

from reelwright.data.packs.layout import KEYFRAME, REFERENCE
from reelwright.media.conversion import BT601, LIMITED_RANGE

# Seven of every eight frames are B-frames that nothing refers to, so a reader may skip them.
_MPEG4_LAYOUT = {"g": "65", "bf": "7", "sc_threshold": "1000000000", "flags": "+cgop+bitexact"}
_X264_LAYOUT = "keyint=32:min-keyint=32:bframes=7:b-pyramid=none:b-adapt=0:scenecut=0:ref=1:pbratio=1.1"
_X264_LOSSLESS_LAYOUT = "keyint=8:min-keyint=8:scenecut=0:ref=1"
_MPEG4_MIN_SIDE, _MPEG4_MAX_SIDE = 128, 8190
_QP_TO_LAMBDA = 118
# The encoder always sees this rate, so that quality and headers do not vary with the source's.
_ENCODER_FPS = 30
_TICKS_PER_SECOND = 90_000
_SLICE_NAL_TYPES = (1, 5)
_PICTURE_START = b"\0\0\1\xb6"

Codec = tuple[str, dict[str, str]]
"""An encoder's name and its options."""


class Encoder:
    def __init__(self, first: VideoFrame, lossless: bool, codec: Codec | None = None) -> None:
        self._buffer = io.BytesIO()
        self._container = av.open(self._buffer, "w", format="mp4", container_options={"movflags": "+write_colr"})
        codec = codec or _choose_codec(first.height, first.width, lossless)
        self._stream = _add_stream(self._container, first, lossless, codec)
        self._packets: list[av.Packet[VideoStream]] = []
        self._count = 0

    def add(self, frame: VideoFrame) -> None:
        frame.pts = self._count
        frame.time_base = Fraction(1, _ENCODER_FPS)
        frame.pict_type = PictureType.NONE
        self._packets += self._stream.encode(frame)
        self._count += 1

    def finish(self, seconds: NDArray[np.float64], fps: float) -> tuple[bytes, dict[str, Any]]:
        """Return the MP4, and its columns of the track table."""
        with self._container:
            self._packets += self._stream.encode(None)
            _restore_times(self._packets, seconds, fps)
            self._container.mux(self._packets)
        mp4 = self._buffer.getvalue()
        return mp4, _packet_table(mp4) | {"height": self._stream.height, "width": self._stream.width}


def _choose_codec(height: int, width: int, lossless: bool) -> Codec:
    """Choose MPEG-4 Part 2, which decodes in half the time of H.264, unless the picture is tiny, huge or lossless.

    For tiny pictures, H.264's finer steps matter more than its speed.
    """
    x264 = {"preset": "veryfast", "tune": "fastdecode"}
    side = min(height, width)
    if lossless:
        return "libx264rgb", x264 | {"qp": "0", "x264-params": _X264_LOSSLESS_LAYOUT}
    share = min(1, side / 256)  # a small picture will be enlarged, flaws and all, and its bytes are cheap
    if side < _MPEG4_MIN_SIDE or max(height, width) > _MPEG4_MAX_SIDE:
        crf = max(8, 20 + 6 * math.log2(share))
        # Without cpu-independent, the bytes vary between processors, and with AVX-512 even between runs.
        return "libx264", x264 | {"crf": f"{crf:.0f}", "x264-params": f"{_X264_LAYOUT}:cpu-independent=1"}
    # Equal bounds fix the quantiser, and with it the error, however hard the footage is.
    bound = str(round(4 * share * _QP_TO_LAMBDA))
    quality = {"qmin": "1", "lmin": bound, "lmax": bound, "i_qfactor": "0.75", "b_qfactor": "1.25", "b_qoffset": "0"}
    return "mpeg4", _MPEG4_LAYOUT | quality


def sampled_codec(packed_size: tuple[int, int], keyframe_interval: int) -> Codec:
    """Return the codec for a copy of a packed video. Its steps are finer, as its error adds to the pack's."""
    name, options = _choose_codec(*packed_size, lossless=False)
    if name != "mpeg4":
        return name, options
    bound = str(round(int(options["lmin"]) * 3 / 4))
    # A B-frame needs the reference frames on both sides, which is no gain between close keyframes.
    layout = {"g": str(keyframe_interval), "bf": "3" if keyframe_interval > 4 else "0", "bidir_refine": "0"}
    return name, options | layout | {"lmin": bound, "lmax": bound, "i_qfactor": "1"}


def _add_stream(
    container: av.container.OutputContainer, first: VideoFrame, lossless: bool, codec: Codec
) -> VideoStream:
    name, options = codec
    stream = container.add_stream(name, _ENCODER_FPS, options)
    assert isinstance(stream, VideoStream)
    stream.height = first.height
    stream.width = first.width
    stream.pix_fmt = first.format.name
    if not lossless:
        stream.colorspace = BT601
        stream.color_range = LIMITED_RANGE
    stream.thread_count = 1  # videos are packed side by side, and one thread gives the same bytes on every run
    stream.codec_context.time_base = Fraction(1, _ENCODER_FPS)
    stream.time_base = Fraction(1, _TICKS_PER_SECOND)
    return stream


def _restore_times(packets: "list[av.Packet[VideoStream]]", seconds: NDArray[np.float64], fps: float) -> None:
    """Put the source's times in place of the encoder's frame numbers, so that the MP4 plays as the source does."""
    mean_step = max(1, round(_TICKS_PER_SECOND / fps))
    steps = np.diff(np.round(seconds * _TICKS_PER_SECOND)).clip(1, 2**27).astype(np.int64)
    ticks = np.cumsum([0, *steps, mean_step]).tolist()
    for packet in packets:
        pts, dts = packet.pts or 0, packet.dts or 0
        packet.time_base = Fraction(1, _TICKS_PER_SECOND)
        packet.pts = ticks[pts]
        packet.duration = ticks[pts + 1] - ticks[pts]
        packet.dts = ticks[dts] if dts >= 0 else dts * mean_step


def _packet_table(mp4: bytes) -> dict[str, Any]:
    with av.open(io.BytesIO(mp4), "r", format="mp4", container_options={"ignore_editlist": "1"}) as container:
        stream = container.streams.video[0]
        packets = [packet for packet in container.demux(stream) if packet.size]
        read_flags = _mpeg4_flags if stream.codec_context.name == "mpeg4" else _h264_flags
        return {
            "extradata": stream.codec_context.extradata,
            "packet_offset": [packet.pos for packet in packets],
            "packet_length": [packet.size for packet in packets],
            "packet_frame": np.argsort(np.argsort([packet.pts or 0 for packet in packets])).astype(np.uint32),
            "packet_flags": [read_flags(bytes(packet)) for packet in packets],
            "packet_crc32": [zlib.crc32(packet) for packet in packets],
        }


def _mpeg4_flags(packet: bytes) -> int:
    """Read the flags from the two bits after the start code, which tell an I-, a P- or a B-frame."""
    return (KEYFRAME | REFERENCE, REFERENCE, 0)[packet[packet.index(_PICTURE_START) + 4] >> 6]


def _h264_flags(packet: bytes) -> int:
    """Read the flags from the header byte of the first slice. Each NAL unit follows its length in four bytes."""
    position = 0
    while (header := packet[position + 4]) & 0x1F not in _SLICE_NAL_TYPES:
        position += 4 + int.from_bytes(packet[position : position + 4], "big")
    return KEYFRAME * (header & 0x1F == 5) | REFERENCE * (header >> 5 != 0)
