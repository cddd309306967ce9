"""Notes what is lost or assumed in reading a video's frames."""

from dataclasses import replace

from av.container import InputContainer
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from reelwright.io.errors import Problem
from reelwright.media.container import GRAY16_FORMATS, Location, real_video_streams
from reelwright.media.conversion import Geometry
from reelwright.media.tone_mapping import HLG, PQ
from reelwright.media.value_range import is_float_range, warn_if_clipped


class FrameChecks:
    """Collects one warning of each kind. `geometry` is set by the first frame."""

    geometry: Geometry

    def __init__(self, location: Location) -> None:
        self._location = location
        self.warnings: dict[str, Problem] = {}

    def warn(self, code: str, message: str, remedy: str) -> None:
        if code not in self.warnings:
            self.warnings[code] = Problem(self._location.name, code, message, remedy, "warning")

    def first(self, frame: VideoFrame, container: InputContainer, stream: VideoStream) -> None:
        given = self._location.value_range
        value_range = given if given and frame.format.name in GRAY16_FORMATS and not is_float_range(given) else None
        self.geometry = replace(Geometry.of(frame, stream), value_range=value_range)
        if (count := len(real_video_streams(container))) > 1:
            message = f"has {count} video streams, and stream {stream.index} ({frame.width}x{frame.height}) is read"
            self.warn("several-streams", message, "To use another, copy it into a file of its own.")
        depth = max(component.bits for component in frame.format.components)
        if frame.format.name in GRAY16_FORMATS:
            if not value_range:
                remedy = "If it looks dark, give the camera's own levels, as in --value-range 0,4095."
                self.warn("bit-depth", "its levels from 0 to 65535 are scaled to 8 bits", remedy)
        elif depth > 8 and frame.color_trc not in (PQ, HLG):
            self.warn("bit-depth", f"its {depth} bits a sample are scaled to 8", "Nothing, unless fine shades matter.")
        # FFmpeg gives every GIF an alpha channel, used or not.
        if any(component.is_alpha for component in frame.format.components) and container.format.name != "gif":
            self.warn("alpha", "its alpha channel is discarded", "If it matters, draw the video over a background.")

    def check(self, number: int, frame: VideoFrame) -> None:
        name = self._location.name
        if self.geometry.value_range and frame.key_frame and frame.format.name in GRAY16_FORMATS:
            clipped: list[Problem] = []
            warn_if_clipped(name, frame.to_ndarray()[::4, ::4], self.geometry.value_range, clipped)
            self.warnings |= {warning.code: warning for warning in clipped}
        if changed := size_change(name, self.geometry, number, frame):
            self.warnings.setdefault(changed.code, changed)


def size_change(name: str, geometry: Geometry, number: int, frame: VideoFrame) -> Problem | None:
    first = geometry.stored_width, geometry.stored_height
    if (frame.width, frame.height) == first:
        return None
    message = (
        f"its size changes from {first[0]}x{first[1]} to {frame.width}x{frame.height} at frame "
        f"{number}, and every frame is scaled to the first size"
    )
    return Problem(name, "size-changes", message, "If these are separate recordings, split the file.", "warning")
