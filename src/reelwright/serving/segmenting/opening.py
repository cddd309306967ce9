"""An example's whole frames and masks, with the part of them that a model is to see."""

from dataclasses import dataclass

from reelwright.core.settings import Deinterlace, PackSettings, Region
from reelwright.media.excerpt import Excerpt, framed
from reelwright.media.footage import Footage, Original, digest_of
from reelwright.media.video import Video
from reelwright.packs.reader import PackedFootage
from reelwright.sources.annotated.table import whole


def _deinterlacing(footage: Footage) -> Deinterlace:
    return footage.deinterlace if isinstance(footage, Excerpt) else "auto"


@dataclass(frozen=True)
class Whole:
    footage: Footage
    region: Region | None

    @classmethod
    def of(cls, footage: Footage, framing: PackSettings) -> "Whole":
        """What the data was opened with outranks `framing`. A pack holds only its region, which is then the whole."""
        if isinstance(footage, PackedFootage):
            return cls(footage, None)
        region = footage.region if isinstance(footage, Excerpt) else None
        deinterlace = _deinterlacing(footage)
        whole_frames = framed(footage, None, framing.deinterlace if deinterlace == "auto" else deinterlace)
        return cls(whole_frames, region or framing.region)

    def digest(self) -> str | None:
        """As a pack has it."""
        if isinstance(footage := self.footage, PackedFootage):
            return str(footage.pack.select([footage.row]).column("source_digest")[0])
        if not isinstance(original := whole(footage), Original):
            return None
        if isinstance(footage, Excerpt) and footage.span and len(part := footage._part()) < len(part.whole):
            return digest_of(original.content_digest(), str(part.numbers))
        return original.content_digest()

    def seen(self) -> Footage:
        """Its region, and the masks in it."""
        return framed(self.footage, self.region, _deinterlacing(self.footage))

    def size(self, video: Video) -> tuple[int, int]:
        """As in the source, where a pack's frames are smaller."""
        if not isinstance(self.footage, PackedFootage):
            return video.size
        row = self.footage.pack.select([self.footage.row])
        region = row.settings.region
        return region[:1:-1] if region else (row.column("source_height")[0], row.column("source_width")[0])
