"""Opens an example's whole frames and masks, with the region of them that a model sees."""

from dataclasses import dataclass, replace

from reelwright.config.data import Deinterlace, PackSettings, Region
from reelwright.data.checks.overlap import pack_fingerprints
from reelwright.data.packs.reader import PackedSource
from reelwright.data.sources.annotated.video_source import unwrap_subclip
from reelwright.media.fingerprint import Fingerprint, clip_digest
from reelwright.media.signature import compute_signature
from reelwright.media.subclip import Subclip, apply_framing
from reelwright.media.video import Video
from reelwright.media.video_source import OriginalSource, VideoSource


def _deinterlacing(footage: VideoSource) -> Deinterlace:
    return footage.deinterlace if isinstance(footage, Subclip) else "auto"


@dataclass(frozen=True)
class FramedSource:
    footage: VideoSource
    region: Region | None

    @classmethod
    def of(cls, footage: VideoSource, framing: PackSettings) -> "FramedSource":
        """Apply `framing` where the data was not opened with its own. A pack holds only its region."""
        if isinstance(footage, PackedSource):
            return cls(footage, None)
        region = footage.region if isinstance(footage, Subclip) else None
        deinterlace = _deinterlacing(footage)
        whole_frames = apply_framing(footage, None, framing.deinterlace if deinterlace == "auto" else deinterlace)
        return cls(whole_frames, region or framing.region)

    def fingerprint(self, video: Video, group: str | None, framing: PackSettings) -> Fingerprint:
        """Return the fingerprint that a pack would give. It decodes `video`, which is the cropped footage."""
        footage = self.footage
        if isinstance(footage, PackedSource):
            return pack_fingerprints(footage.pack.select([footage.row]))[0]
        original = unwrap_subclip(footage)
        assert isinstance(original, OriginalSource)
        digest = original.content_digest()
        if isinstance(footage, Subclip) and footage.span:
            part = footage.open()
            if len(part) < len(part.whole):
                digest = clip_digest(digest, part.numbers)
        signature, _ = compute_signature(video, replace(framing, region=self.region))
        return Fingerprint.of(
            footage.name, digest, len(video), fps=video.fps, group=group, region=self.region, signature=signature
        )

    def cropped(self) -> VideoSource:
        """Return the footage and its masks, cropped to the region."""
        return apply_framing(self.footage, self.region, _deinterlacing(self.footage))

    def size(self, video: Video) -> tuple[int, int]:
        """Return the frames' size in the original video, as a pack's may be smaller."""
        if not isinstance(self.footage, PackedSource):
            return video.size
        row = self.footage.pack.select([self.footage.row])
        region = row.settings.region
        return region[:1:-1] if region else (row.column("source_height")[0], row.column("source_width")[0])
