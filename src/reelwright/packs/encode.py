"""Decodes one source once, and encodes it as the H.264 that the pack's reader is fast on."""

import io
import math
import zlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType, VideoFrame
from av.video.stream import VideoStream
from numpy.typing import NDArray

from reelwright.core.errors import Problem, VideoError
from reelwright.core.settings import PackSettings
from reelwright.media.container import unreadable
from reelwright.media.footage import VideoFile
from reelwright.media.picture import BT601, LIMITED_RANGE, Converter
from reelwright.media.scan import Scan
from reelwright.packs.layout import KEYFRAME, REFERENCE

# Seven of every eight frames are B-frames that nothing refers to, so a reader may pass over them.
_X264_LAYOUT = "keyint=32:min-keyint=32:bframes=7:b-pyramid=none:b-adapt=0:scenecut=0:ref=1:pbratio=1.1"
_X264_LOSSLESS_LAYOUT = "keyint=8:min-keyint=8:scenecut=0:ref=1"
# The encoder always sees this rate, so that quality and headers do not vary with the source's.
_ENCODER_FPS = 30
_TICKS_A_SECOND = 90_000
_SLICE_UNITS = (1, 5)


@dataclass(frozen=True)
class Encoded:
    mp4: bytes
    row: dict[str, Any]
    """Its columns of the track table, but for those that say where it lies."""


def encode_job(job: tuple[VideoFile, PackSettings]) -> Encoded | Problem:
    footage, settings = job
    try:
        return encode(footage, settings)
    except VideoError as error:
        return error.problem
    except (av.FFmpegError, OSError) as error:
        return unreadable(footage.name, f"its frames cannot be converted ({error.strerror})").problem


def encode(footage: VideoFile, settings: PackSettings) -> Encoded:
    scan = Scan(footage.name, deinterlace=settings.deinterlace)
    buffer, packets = io.BytesIO(), []
    with av.open(buffer, "w", format="mp4") as container:
        for number, decoded in enumerate(scan):
            if number == 0:
                convert = Converter.for_pack(scan.geometry, settings)
            frame = convert(decoded)
            if number == 0:
                stream = _add_stream(container, frame, settings.lossless)
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, _ENCODER_FPS), PictureType.NONE
            packets += stream.encode(frame)
        packets += stream.encode(None)
        facts = scan.facts
        _restore_times(packets, facts.timing.seconds, facts.timing.fps)
        container.mux(packets)
    mp4 = buffer.getvalue()
    row = _packet_table(mp4) | {
        "track": "video",
        "height": stream.height,
        "width": stream.width,
        "frames": len(facts.timing.seconds),
        "fps": facts.timing.fps,
        "times": facts.timing.seconds,
        "source_digest": footage.content_digest(),
        "source_codec": facts.codec,
        "source_height": facts.geometry.upright_size[0],
        "source_width": facts.geometry.upright_size[1],
        "source_variable_rate": facts.timing.variable,
        "warnings": [{"code": p.code, "message": p.message, "remedy": p.remedy} for p in facts.problems],
    }
    return Encoded(mp4, row)


def _add_stream(container: av.container.OutputContainer, first: VideoFrame, lossless: bool) -> VideoStream:
    options = {"preset": "veryfast", "tune": "fastdecode"}
    if lossless:
        options |= {"qp": "0", "x264-params": _X264_LOSSLESS_LAYOUT}
    else:
        # A small picture will be enlarged, flaws and all, and its bytes are cheap.
        crf = min(20, max(8, 20 - 6 * math.log2(256 / min(first.height, first.width))))
        options |= {"crf": f"{crf:.0f}", "x264-params": _X264_LAYOUT}
    stream = container.add_stream("libx264rgb" if lossless else "libx264", _ENCODER_FPS, options)
    assert isinstance(stream, VideoStream)
    stream.height, stream.width, stream.pix_fmt = first.height, first.width, first.format.name
    if not lossless:
        stream.colorspace, stream.color_range = BT601, LIMITED_RANGE
    stream.thread_count = 1  # videos are packed side by side, and one thread gives the same bytes on every run
    stream.codec_context.time_base = Fraction(1, _ENCODER_FPS)
    stream.time_base = Fraction(1, _TICKS_A_SECOND)
    return stream


def _restore_times(packets: "list[av.Packet[VideoStream]]", seconds: NDArray[np.float64], fps: float) -> None:
    """Put the source's times in place of the encoder's frame numbers, so that the MP4 plays as the source does."""
    usual_step = max(1, round(_TICKS_A_SECOND / fps))
    steps = np.diff(np.round(seconds * _TICKS_A_SECOND)).clip(1, 2**27).astype(np.int64)
    ticks = np.cumsum([0, *steps, usual_step]).tolist()
    for packet in packets:
        shown, decoded = packet.pts or 0, packet.dts or 0
        packet.time_base = Fraction(1, _TICKS_A_SECOND)
        packet.pts, packet.duration = ticks[shown], ticks[shown + 1] - ticks[shown]
        packet.dts = ticks[decoded] if decoded >= 0 else decoded * usual_step


def _packet_table(mp4: bytes) -> dict[str, Any]:
    with av.open(io.BytesIO(mp4), "r", format="mp4", container_options={"ignore_editlist": "1"}) as container:
        stream = container.streams.video[0]
        packets = [packet for packet in container.demux(stream) if packet.size]
        return {
            "extradata": stream.codec_context.extradata,
            "packet_offset": [packet.pos for packet in packets],
            "packet_length": [packet.size for packet in packets],
            "packet_frame": np.argsort(np.argsort([packet.pts or 0 for packet in packets])).astype(np.uint32),
            "packet_flags": [_flags(bytes(packet)) for packet in packets],
            "packet_crc32": [zlib.crc32(packet) for packet in packets],
        }


def _flags(packet: bytes) -> int:
    """Read from the header byte of the first slice. Each unit of a packet follows its length in four bytes."""
    at = 0
    while (header := packet[at + 4]) & 0x1F not in _SLICE_UNITS:
        at += 4 + int.from_bytes(packet[at : at + 4], "big")
    return KEYFRAME * (header & 0x1F == 5) | REFERENCE * (header >> 5 != 0)
