"""Defines the sizes past which input is refused at once. docs/limits.md states each."""

MAX_FRAME_PIXELS = 2**27
"""This is a little more than 16K video."""

MAX_READ_BYTES = 8 * 2**30
"""One call may return this much of decoded frames."""

MAX_CLIP_VALUES = 3 * 2**28
"""This bounds frames x height x width x channels of one input: 16 frames of 4096x4096, or 5,349 of 224x224."""

MAX_RECORD_BYTES = 2**31
"""This bounds one TFRecord or LMDB value. Protocol buffers allow no more."""

MAX_OBJECTS = 254
"""One video's masks may have this many, beside 255, which may be void. A palette PNG holds no more."""

FRAME_CACHE_BYTES = 2**30
"""One process may hold this much of decoded frames or features by itself."""

SHARED_FRAMES_SHARE = 0.25
"""The frames of `ClipDataset(cache=True)` may take this share of the machine's memory."""

DECODER_SILENCE_SECONDS = 120.0
"""A decoder that gives no frame for this long has hung."""

STREAM_SILENCE_SECONDS = 20.0
"""A stream that sends nothing for this long has ended."""

MAX_REVIEWED_VIDEOS = 50_000
"""The features of this many clips, which `review` holds in memory, take 2 GB."""
