"""Compares a hardware decoder with the processor: python benchmarks/hardware_decoding.py [cuda] [VIDEO]

Each decodes every third frame and makes it small, as for events. Without a video, it draws one of 720p.
"""

import os
import sys
import tempfile
import time
import zlib
from pathlib import Path

import av
import cv2
import numpy as np

from reelwright.media.container import Location
from reelwright.media.hardware_decoding import HWACCEL_VARIABLE, hardware_decoder
from reelwright.media.indexed_decoder import IndexedDecoder
from reelwright.media.parallel_decoding import decode_in_parallel, decoding_threads
from reelwright.media.shrinking import Shrinker
from reelwright.media.sparse_reading import SparseReader

SIZE = 168, 296


def draw(path, frames=3000):
    scene = cv2.resize(np.random.default_rng(0).integers(16, 235, (135, 320), np.uint8), (2560, 1080))
    with av.open(path, "w") as container:
        options = {"preset": "veryfast", "g": "60"}
        stream = container.add_stream("libx264", 30, options, width=1280, height=720, thread_type="FRAME")
        for number in range(frames):
            planes = np.ascontiguousarray(scene[:, 3 * number % 1280 :][:, :1280])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    return path


def checksums(reader, hardware):
    def converter():
        shrink = Shrinker(reader.index.result.geometry, SIZE, "never", None)
        return lambda frame: zlib.crc32(shrink(frame))

    numbers = np.arange(0, len(reader.index.positions), 3)
    started = time.perf_counter(), time.process_time()
    found = list(decode_in_parallel(reader.location, reader.index, numbers, converter, 3 * np.prod(SIZE), hardware))
    name = "The device" if hardware else f"{decoding_threads()} threads"
    print(f"{name}: {time.perf_counter() - started[0]:.2f} s, and {time.process_time() - started[1]:.2f} s of CPU")
    return found


def main(device="cuda", video=None):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({HWACCEL_VARIABLE: device, "REELWRIGHT_CACHE": folder})
        if not (reader := SparseReader.of(Location(video or draw(str(Path(folder, "drawn.mp4")))))):
            raise SystemExit(f"{video}: its packets cannot be trusted, so the processor decodes all of it.")
        expected = checksums(reader, None)
        if not (hardware := hardware_decoder(reader.location, reader.index)):
            raise SystemExit(f"{device} is not used for this video.")
        with IndexedDecoder(reader.location, reader.index, hardware) as decoder:
            print(f"Its frames are {decoder.frame(0).format.name}. A device gives nv12 or p010le.")
        print("The frames are the same." if checksums(reader, hardware) == expected else "The frames DIFFER.")


if __name__ == "__main__":
    main(*sys.argv[1:])
