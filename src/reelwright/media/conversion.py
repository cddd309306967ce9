"""Turns decoded frames into upright pictures of one size and one colour convention, with FFmpeg's own filters."""

import gc
import math
import weakref
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
from av.filter import Graph
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from numpy.typing import NDArray

from reelwright.config.data import Deinterlace, PackSettings, Region
from reelwright.io.errors import video_error
from reelwright.media.tone_mapping import HDR_FORMAT, HLG, PQ, tone_map
from reelwright.media.value_range import ValueRange

Pixels = NDArray[np.uint8]
Filter = tuple[str, str | None]

# These are the matrices that FFmpeg's scaler converts. Any other tag, like no tag, is read as BT.601.
_MATRICES = {1: "bt709", 4: "fcc", 7: "smpte240m", 9: "bt2020", 10: "bt2020"}
BT601 = 6
LIMITED_RANGE = 1
FULL_RANGE = 2
UNSPECIFIED = 2
_PROGRESSIVE = 1
"""Every field order above this one is interlaced."""


def plane_to_ndarray(plane: Any) -> Pixels:
    """Return a view of a plane with one byte a pixel, top row first and without its padding."""
    if (step := plane.line_size) < 0:
        return plane_rows(plane)[:, : plane.width]
    return np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (step, 1))


def plane_rows(plane: Any) -> Pixels:
    """Return a view of a plane's bytes, top row first. Each row ends in padding."""
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
    return rows[::-1] if plane.line_size < 0 else rows


@dataclass(frozen=True)
class Geometry:
    """Holds the stored size of a video's first frame, and how it is to be displayed."""

    stored_width: int
    stored_height: int
    pixel_aspect: float = 1
    degrees_clockwise: int = 0
    mirrored: bool = False
    interlaced: bool = False
    """Whether the stream is flagged as interlaced. Some codecs flag each frame instead."""
    value_range: ValueRange | None = None
    """The levels of 16-bit grey video that are to be black and white."""

    @classmethod
    def of(cls, frame: VideoFrame, stream: VideoStream) -> Self:
        degrees = 0
        mirrored = False
        if (side_data := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
            mirrored = a * d - b * c < 0
            if mirrored:  # the mirror comes first, and then the rotation
                a, b = -a, -b
            degrees = round(math.degrees(math.atan2(b / (math.hypot(b, d) or 1), a / (math.hypot(a, c) or 1)))) % 360
        aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1
        interlaced = stream.codec_context.field_order > _PROGRESSIVE
        return cls(frame.width, frame.height, float(aspect), degrees, mirrored, interlaced)

    def rotate_size(self, height: int, width: int) -> tuple[int, int]:
        """Convert a stored size to the upright one, or the other way round."""
        return (width, height) if self.degrees_clockwise in (90, 270) else (height, width)

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.rotate_size(self.stored_height, self.stored_width)

    @property
    def shown_size(self) -> tuple[int, int]:
        """The upright height and width in square pixels."""
        return self.rotate_size(self.stored_height, max(1, round(self.stored_width * self.pixel_aspect)))

    def within(self, name: str, region: Region | None) -> Self:
        """Return the geometry of a region of the picture, or raise if the region does not fit."""
        if region is None:
            return self
        x, y, width, height = region
        whole_height, whole_width = self.upright_size
        if x + width > whole_width or y + height > whole_height:
            cause = f"the region {x},{y},{width},{height} does not fit its picture of {whole_width}x{whole_height}"
            raise video_error(name, "bad-region", cause, "Give a --region that fits, or leave this video out.")
        height, width = self.rotate_size(height, width)
        return replace(self, stored_height=height, stored_width=width)

    def orientation_filters(self) -> list[Filter]:
        rotations: dict[int, list[Filter]] = {
            0: [],
            90: [("transpose", "clock")],
            180: [("hflip", None), ("vflip", None)],
            270: [("transpose", "cclock")],
        }
        mirror: list[Filter] = [("hflip", None)] if self.mirrored else []
        return mirror + rotations.get(self.degrees_clockwise, [("rotate", f"{self.degrees_clockwise}*PI/180")])


@dataclass
class Converter:
    """Converts the frames of one video. The result depends on the frame alone, never on those before it."""

    geometry: Geometry
    size: tuple[int, int]
    pixel_format: str
    deinterlace: Deinterlace
    region: Region | None = None
    _graph: "_FilterChain | None" = None
    _after_tone_mapping: "_FilterChain | None" = None
    _graph_key: tuple[object, ...] = ()

    @classmethod
    def for_pack(cls, name: str, geometry: Geometry, settings: PackSettings) -> Self:
        """Make a converter to square pixels, at most the pack's short side, and even sides for 4:2:0."""
        height, width = geometry.within(name, settings.region).shown_size
        scale = min(1, settings.short_side / min(height, width))
        unit = 1 if settings.lossless else 2
        height, width = (max(unit, min(round(side * scale / unit), side // unit) * unit) for side in (height, width))
        pixel_format = "rgb24" if settings.lossless else "yuv420p"
        return cls(geometry, (height, width), pixel_format, settings.deinterlace, settings.region)

    def __call__(self, frame: VideoFrame) -> VideoFrame:
        flagged = frame.interlaced_frame or self.geometry.interlaced
        one_field = self.deinterlace == "always" or (self.deinterlace == "auto" and flagged)
        hdr = frame.color_trc in (PQ, HLG)
        graph_key = (frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range, one_field, hdr)
        if self._graph is None or graph_key != self._graph_key:
            self._graph = _FilterChain(frame, self._filters(frame, one_field, HDR_FORMAT if hdr else self.pixel_format))
            self._graph_key = graph_key
        scaled = self._graph(frame)
        if not hdr:
            return scaled
        # Tone mapping comes after scaling down, where it has fewer pixels to work on.
        picture = tone_map(scaled, frame.color_trc, frame.color_primaries)
        if self._after_tone_mapping is None:
            self._after_tone_mapping = _FilterChain(picture, _scale_filters(picture, self.size, self.pixel_format))
        return self._after_tone_mapping(picture)

    def _filters(self, frame: VideoFrame, one_field: bool, pixel_format: str) -> list[Filter]:
        geometry = self.geometry
        filters: list[Filter] = [("field", "top")] if one_field and frame.height > 1 else []
        if geometry.value_range:
            black, white = geometry.value_range
            filters += [("format", "gray16le"), ("lut", f"c0='clip((val-({black}))*65535/{white - black},0,65535)'")]
        if self.region is None:  # rotating is cheaper after scaling down
            filters += _scale_filters(frame, geometry.rotate_size(*self.size), pixel_format)
            filters += geometry.orientation_filters()
        else:
            if one_field or (frame.width, frame.height) != (geometry.stored_width, geometry.stored_height):
                filters.append(("scale", f"w={geometry.stored_width}:h={geometry.stored_height}"))
            filters += [*geometry.orientation_filters(), ("crop", "x={}:y={}:w={}:h={}:exact=1".format(*self.region))]
            filters += _scale_filters(frame, self.size, pixel_format)
        return filters


def _scale_filters(frame: VideoFrame, size: tuple[int, int], pixel_format: str) -> list[Filter]:
    height, width = size
    matrix = _MATRICES.get(frame.colorspace, "bt601")
    scale = f"w={width}:h={height}:in_color_matrix={matrix}:threads=1"
    if pixel_format == "yuv420p":
        scale += ":flags=area:out_color_matrix=bt601:out_range=tv"
    elif pixel_format == "yuv444p":  # which keeps the frame's own matrix and range
        levels = "pc" if frame.color_range == FULL_RANGE or frame.format.name.startswith("yuvj") else "tv"
        scale += f":flags=area:out_color_matrix={matrix}:in_range={levels}:out_range={levels}"
    elif width < frame.width and height < frame.height:
        scale += ":flags=area+full_chroma_int+accurate_rnd"
    return [("scale", scale), ("format", pixel_format)]


class _FilterChain:
    """Runs frames like the given one through FFmpeg's filters."""

    def __init__(self, frame: VideoFrame, filters: list[Filter]) -> None:
        self._graph = graph = Graph()
        weakref.finalize(self, _forget_filters, graph).atexit = False
        graph.threads = 1
        source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
        graph.link_nodes(source, *(graph.add(name, arguments) for name, arguments in filters), graph.add("buffersink"))
        graph.configure()

    def __call__(self, frame: VideoFrame) -> VideoFrame:
        """The scaler refuses some colour tags, so they are hidden and then restored."""
        tags = frame.color_trc, frame.color_primaries, frame.colorspace
        frame.color_trc = frame.color_primaries = UNSPECIFIED
        if frame.colorspace not in _MATRICES and not frame.format.is_rgb:
            frame.colorspace = UNSPECIFIED
        self._graph.vpush(frame)
        frame.color_trc, frame.color_primaries, frame.colorspace = tags
        return self._graph.vpull()


def _forget_filters(graph: Graph) -> None:
    """Let a graph be freed now, with its pool of frames, which holds megabytes for each video.

    PyAV's graph and its filters refer to each other, and it has no `close`. A full collection of garbage is rare.
    """
    for filters in gc.get_referents(graph):
        if isinstance(filters, dict | list):
            filters.clear()
