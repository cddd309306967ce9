"""Sizes past which input is refused at once. docs/limits.md states each."""

MAX_FRAME_PIXELS = 2**27
"""A little more than 16K video."""

MAX_READ_BYTES = 8 * 2**30
"""Decoded frames that one call may return."""

MAX_CLIP_VALUES = 3 * 2**28
"""Frames x height x width x channels of a network's one input: 16 frames of 4096x4096, or 5,349 of 224x224."""

MAX_RECORD_BYTES = 2**31
"""One TFRecord or LMDB value. Protocol buffers allow no more."""

MAX_OBJECTS = 254
"""In the masks of one video, not counting 255, which may be void. A palette PNG holds no more."""

FRAME_CACHE_BYTES = 2**30
"""Decoded frames or features that one process holds by itself."""

SHARED_FRAMES_SHARE = 0.25
"""Of the machine's memory, for the frames of `ClipDataset(cache=True)`."""

DECODER_SILENCE_SECONDS = 120.0
"""A decoder that gives no frame for this long has hung."""

STREAM_SILENCE_SECONDS = 20.0
"""A stream that sends nothing for this long has ended."""
