"""Measures what tone mapping adds to converting a 10-bit 1080p frame: python benchmarks/tone_mapping.py"""

import time

import av
import numpy as np

from reelwright.config.data import PackSettings
from reelwright.media.conversion import Converter, Geometry
from reelwright.media.tone_mapping import HLG

SDR = 1
FRAMES = 20


def main() -> None:
    noise = np.random.default_rng(0).integers(0, 256, (135, 240, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(noise, "rgb24").reformat(1920, 1080, "yuv420p10le")
    geometry = Geometry(1920, 1080, 1, 0, False)
    converters = {
        "for a pack or a prediction": Converter.for_pack("noise", geometry, PackSettings()),
        "at full size": Converter(geometry, (1080, 1920), "rgb24", "auto"),
    }
    for purpose, convert in converters.items():
        for name, transfer in (("SDR", SDR), ("HDR", HLG)):
            frame.color_trc = transfer
            convert(frame)
            started = time.process_time()
            for _ in range(FRAMES):
                convert(frame)
            print(f"{name} {purpose}: {(time.process_time() - started) / FRAMES * 1000:.0f} ms of CPU a frame")


if __name__ == "__main__":
    main()
