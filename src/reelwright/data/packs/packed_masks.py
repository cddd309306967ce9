"""Stores masks in a pack. Each is compressed by itself, so reading one costs the same in a video of any length."""

import zlib
from typing import Any

import numpy as np

from reelwright.data.packs.packed_video import damaged_shard_error
from reelwright.data.packs.store import Store
from reelwright.io.processes import heartbeat
from reelwright.media.masks import VOID, Ids, Masks, mark_void
from reelwright.media.video_source import hash_parts


def encode_masks(masks: Masks) -> tuple[bytes, dict[str, Any]]:
    """Return the shard's member, and the cell of the `masks` column."""
    compressed = []
    digests = []
    mask_255 = masks.mask_255
    for frame in masks.frames:
        heartbeat()
        ids = masks.read(frame)
        mask_255 = mask_255 or ("void" if ids.min() == VOID else None)
        stored = ids.astype(np.uint8).tobytes()
        compressed.append(zlib.compress(stored))
        digests.append(hash_parts(stored))
    return b"".join(compressed), {
        "frames": list(masks.frames),
        "ends": np.cumsum(list(map(len, compressed))).tolist(),
        "height": masks.size[0],
        "width": masks.size[1],
        "objects": list(masks.first_seen),
        "first_seen": list(masks.first_seen.values()),
        "palette": masks.palette,
        "mask_255": mask_255,
        "digest": hash_parts(ascii((masks.frames, masks.size, mask_255)), *digests),
    }


class PackedMasks(Masks):
    def __init__(self, name: str, store: Store, shard: str, start: int, cell: Any) -> None:
        def numbers(field: str) -> list[int]:
            return list(cell[field].values.to_numpy().tolist())

        self._name = name
        self._store = store
        self._shard = shard
        self._bounds = [start, *(start + end for end in numbers("ends"))]
        self.frames = tuple(numbers("frames"))
        self.size = cell["height"].as_py(), cell["width"].as_py()
        self.first_seen = dict(zip(numbers("objects"), numbers("first_seen"), strict=True))
        self.palette = cell["palette"].as_py()
        self.mask_255 = cell["mask_255"].as_py()

    def read(self, frame: int) -> Ids:
        index = self.frames.index(frame)
        start, end = self._bounds[index : index + 2]
        shard = self._store.locate(self._shard)
        try:
            with self._store.open(self._shard, self._bounds[0]) as file:
                file.seek(start)
                stored = zlib.decompress(file.read(end - start), bufsize=self.size[0] * self.size[1])
            return mark_void(np.frombuffer(stored, np.uint8).reshape(self.size), self.mask_255)
        except OSError as error:
            raise damaged_shard_error(self._name, shard, f"cannot be read ({error.strerror})") from error
        except (zlib.error, ValueError) as error:
            raise damaged_shard_error(self._name, shard, f"fails its checksum at mask {frame}") from error
