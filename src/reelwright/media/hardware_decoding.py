"""Chooses a hardware decoder, if one is asked for and gives the frames that the software does.

It is never the default, as such decoders patch over damage inside a frame and do not report it.
"""

import functools
import os

import av
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available

from reelwright.io.errors import UsageError
from reelwright.io.progress import warn
from reelwright.media.container import Location
from reelwright.media.indexed_decoder import IndexedDecoder, IndexMismatch
from reelwright.media.packet_index import PacketIndex
from reelwright.media.scan_index import pixels_checksum

HWACCEL_VARIABLE = "REELWRIGHT_HWACCEL"
_EXACT_CODECS = ("h264", "hevc", "vp8", "vp9")
"""Their standards fix every pixel. PyAV's decoder for AV1 uses no hardware."""
_MIN_PIXELS = 1000 * 1280 * 720
"""A video with fewer in all is decoded before the device is set up."""
_COMPARED_FRAMES = 8


def hardware_decoder(location: Location, index: PacketIndex) -> HWAccel | None:
    if not (name := os.environ.get(HWACCEL_VARIABLE, "").strip().lower()):
        return None
    kind, _, device = name.partition(":")
    if kind not in hwdevices_available() or (kind == "cuda" and not (device or "0").isdecimal()):
        known = ", ".join(hwdevices_available())
        raise UsageError(f"{HWACCEL_VARIABLE} is {name!r}. Give one of {known}, as in cuda or cuda:1, or unset it.")
    if index.result.codec not in _EXACT_CODECS or index.pixels < _MIN_PIXELS:
        return None
    hardware = HWAccel(kind, device or None)
    numbers = np.arange(min(_COMPARED_FRAMES, len(index.positions)))
    try:
        with IndexedDecoder(location, index, hardware) as decoder, IndexedDecoder(location, index) as software:
            for frame, expected in zip(decoder.frames(numbers), software.frames(numbers), strict=True):
                same_layout = frame.reformat(format=expected.format.name, dst_color_range=frame.color_range)
                if pixels_checksum(same_layout) != pixels_checksum(expected):
                    raise IndexMismatch
    except (IndexMismatch, av.FFmpegError):
        _warn_once(f"{name} is missing or gives other frames, so the processor decodes. Unset {HWACCEL_VARIABLE}.")
        return None
    return hardware


_warn_once = functools.cache(warn)
