"""Defines the default classifier's clip, apart from its network, which `show` has no need to import."""

from reelwright.data.loader.preprocessing import ClipShape

CLIP = ClipShape(frames=32, side=256, segments=True, stable=True)
