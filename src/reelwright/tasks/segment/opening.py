"""An example's whole frames and masks, with the part of them that a model is to see."""

from dataclasses import dataclass, replace

from reelwright.config.data import Deinterlace, PackSettings, Region
from reelwright.data.checks.overlap import pack_fingerprints
from reelwright.data.packs.reader import PackedSource
from reelwright.data.sources.annotated.table import unwrap_excerpt
from reelwright.media.excerpt import Excerpt, apply_framing
from reelwright.media.fingerprint import Fingerprint, clip_digest
from reelwright.media.signature import compute_signature
from reelwright.media.video import Video
from reelwright.media.video_source import OriginalSource, VideoSource


def _deinterlacing(footage: VideoSource) -> Deinterlace:
    return footage.deinterlace if isinstance(footage, Excerpt) else "auto"


@dataclass(frozen=True)
class Whole:
    footage: VideoSource
    region: Region | None

    @classmethod
    def of(cls, footage: VideoSource, framing: PackSettings) -> "Whole":
        """What the data was opened with outranks `framing`. A pack holds only its region, which is then the whole."""
        if isinstance(footage, PackedSource):
            return cls(footage, None)
        region = footage.region if isinstance(footage, Excerpt) else None
        deinterlace = _deinterlacing(footage)
        whole_frames = apply_framing(footage, None, framing.deinterlace if deinterlace == "auto" else deinterlace)
        return cls(whole_frames, region or framing.region)

    def fingerprint(self, video: Video, group: str | None, framing: PackSettings) -> Fingerprint:
        """As a pack would give it. `video` is the one that the model sees, and is decoded for this."""
        if isinstance(footage := self.footage, PackedSource):
            return pack_fingerprints(footage.pack.select([footage.row]))[0]
        original = unwrap_excerpt(footage)
        assert isinstance(original, OriginalSource)
        digest = original.content_digest()
        if isinstance(footage, Excerpt) and footage.span and len(part := footage._part()) < len(part.whole):
            digest = clip_digest(digest, part.numbers)
        signature, _ = compute_signature(video, replace(framing, region=self.region))
        return Fingerprint.of(
            footage.name, digest, len(video), fps=video.fps, group=group, region=self.region, signature=signature
        )

    def seen(self) -> VideoSource:
        """Its region, and the masks in it."""
        return apply_framing(self.footage, self.region, _deinterlacing(self.footage))

    def size(self, video: Video) -> tuple[int, int]:
        """As in the source, where a pack's frames are smaller."""
        if not isinstance(self.footage, PackedSource):
            return video.size
        row = self.footage.pack.select([self.footage.row])
        region = row.settings.region
        return region[:1:-1] if region else (row.column("source_height")[0], row.column("source_width")[0])
