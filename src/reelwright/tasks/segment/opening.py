"""An example's whole frames and masks, with the part of them that a model is to see."""

from dataclasses import dataclass, replace

from reelwright.config.settings import Deinterlace, PackSettings, Region
from reelwright.data.checks.overlap import pack_fingerprints
from reelwright.data.packs.reader import PackedSource
from reelwright.data.sources.annotated.table import whole
from reelwright.media.excerpt import Excerpt, framed
from reelwright.media.fingerprint import Fingerprint, clip_digest
from reelwright.media.signature import signature_of
from reelwright.media.video import Video
from reelwright.media.video_source import Original, VideoSource


def _deinterlacing(video_source: VideoSource) -> Deinterlace:
    return video_source.deinterlace if isinstance(video_source, Excerpt) else "auto"


@dataclass(frozen=True)
class Whole:
    video_source: VideoSource
    region: Region | None

    @classmethod
    def of(cls, video_source: VideoSource, framing: PackSettings) -> "Whole":
        """What the data was opened with outranks `framing`. A pack holds only its region, which is then the whole."""
        if isinstance(video_source, PackedSource):
            return cls(video_source, None)
        region = video_source.region if isinstance(video_source, Excerpt) else None
        deinterlace = _deinterlacing(video_source)
        whole_frames = framed(video_source, None, framing.deinterlace if deinterlace == "auto" else deinterlace)
        return cls(whole_frames, region or framing.region)

    def fingerprint(self, video: Video, group: str | None, framing: PackSettings) -> Fingerprint:
        """As a pack would give it. `video` is the one that the model sees, and is decoded for this."""
        if isinstance(video_source := self.video_source, PackedSource):
            return pack_fingerprints(video_source.pack.select([video_source.row]))[0]
        original = whole(video_source)
        assert isinstance(original, Original)
        digest = original.content_digest()
        if (
            isinstance(video_source, Excerpt)
            and video_source.span
            and len(part := video_source._part()) < len(part.whole)
        ):
            digest = clip_digest(digest, part.numbers)
        signature, _ = signature_of(video, replace(framing, region=self.region))
        return Fingerprint.of(
            video_source.name, digest, len(video), fps=video.fps, group=group, region=self.region, signature=signature
        )

    def seen(self) -> VideoSource:
        """Its region, and the masks in it."""
        return framed(self.video_source, self.region, _deinterlacing(self.video_source))

    def size(self, video: Video) -> tuple[int, int]:
        """As in the source, where a pack's frames are smaller."""
        if not isinstance(self.video_source, PackedSource):
            return video.size
        row = self.video_source.pack.select([self.video_source.row])
        region = row.settings.region
        return region[:1:-1] if region else (row.column("source_height")[0], row.column("source_width")[0])
