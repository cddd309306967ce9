"""The flags that tell a segmenter what to follow."""

from dataclasses import dataclass, fields

from reelwright.config.settings import flag


@dataclass(frozen=True, kw_only=True)
class FollowSettings:
    mask: tuple[str, ...] = ()
    """To segment: a PNG of the objects, as PATH or FRAME:PATH, or a folder of them. Repeat it for later frames."""
    box: tuple[str, ...] = ()
    """For SAM 2: a box around an object, as x,y,width,height. FRAME: and ID= may come before it. It can be repeated."""
    click: tuple[str, ...] = ()
    """For SAM 2: a point on an object as x,y, or beside it as ID=x,y,off. FRAME: and ID= are as for --box."""
    finetune_steps: int = 0
    """To segment: first adapt a copy of the model to each video's first mask, for this many steps."""
    overlay: bool = True
    """To segment: also write the video with its masks drawn on it, as is the default."""

    def given(self) -> list[str]:
        """The flags that are not at their defaults."""
        names = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return [flag("no_overlay" if name == "overlay" else name) for name in names]
