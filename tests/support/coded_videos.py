"""Videos whose codec, container and structure follow from a seed, and ways to harm them."""

import functools
import random

import av
import numpy as np
from drawn import picture, write_video

_drawn = functools.cache(picture)
_FAST_VPX = {"deadline": "realtime", "cpu-used": "8"}
_KINDS = [
    *(("libx264", suffix) for suffix in ("mp4", "mp4", "mkv", "ts", "flv", "mov")),
    *(("libx265", suffix) for suffix in ("mp4", "mkv", "ts")),
    ("mpeg4", "mp4"),
    ("libvpx-vp9", "webm"),
    ("libvpx", "mkv"),
]
KINDS = len(_KINDS)


def random_video(folder, seed, frames=90):
    """It may have open GOPs, a pyramid of B-frames, temporal layers, an edit list and gaps in its times."""
    rng = random.Random(seed)
    codec, suffix = _KINDS[seed % KINDS]
    gop = rng.choice([5, 12, 30])
    common = f"keyint={gop}:open-gop={rng.randrange(2)}:b-adapt=0:scenecut=0"
    pyramid = rng.choice(["none", "strict", "normal"])
    options = {
        "libx264": {"x264-params": f"{common}:bframes={rng.choice([0, 2, 3, 7])}:b-pyramid={pyramid}"},
        "libx265": {
            "preset": "ultrafast",
            "x265-params": f"{common}:bframes=4:temporal-layers={rng.choice([0, 2, 3])}:log-level=none:pools=none",
        },
        "mpeg4": {"g": str(gop), "bf": "2"},
    }.get(codec, {"g": str(gop), **_FAST_VPX})
    steps = rng.choices([1, 2, 9], [30, 3, 1], k=frames) if rng.random() < 0.4 else [1] * frames
    start = -rng.randrange(2, 20) if suffix in ("mp4", "mov") and rng.random() < 0.5 else 0
    stamps = (np.cumsum(steps) + start).tolist()
    return write_video(folder / f"{seed}.{suffix}", codec=codec, options=options, stamps=stamps, draw=_drawn)


def scramble_packet(path, position):
    """Spoil a frame's data and leave its headers, so that only decoding shows it."""
    with av.open(str(path)) as container:
        packet = [packet for packet in container.demux(video=0) if packet.size][position]
    data = bytearray(path.read_bytes())
    data[packet.pos + 12 : packet.pos + packet.size] = b"\xff" * (packet.size - 12)
    path.write_bytes(data)


def count_packets(monkeypatch):
    """Return a list that gets the time of each packet that is decoded by an index."""
    from reelwright.media.indexed_decoder import IndexedDecoder

    decoded = []
    decode = IndexedDecoder._decode

    def counting(self, packet, entry):
        decoded.extend([float(packet.pts * packet.time_base)] if packet else [])
        decode(self, packet, entry)

    monkeypatch.setattr(IndexedDecoder, "_decode", counting)
    return decoded
