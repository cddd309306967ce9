"""What Kinetics-400 would cost, from ten-second 720p videos that are joined from DAVIS's frames.

Run: python benchmarks/kinetics.py DAVIS SCRATCH
"""

import resource
import shutil
import sys
import time
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

import reelwright as rw

VIDEOS, FRAMES, FPS = 8, 300, 30
KINETICS_VIDEOS, KINETICS_TRAINING_VIDEOS = 260_000, 240_000
CLIPS_A_GPU_SECOND, CORES_A_GPU = 200, 8
"""Assumed."""


def write_video(path, pictures):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "23"})
        stream.width, stream.height = 1280, 720
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(Image.open(picture)).reformat(1280, 720, "yuv420p")))
        container.mux(stream.encode())


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def main(davis, scratch):
    torch.set_num_threads(1)
    pictures = sorted(davis.rglob("*.jpg"))
    for number, first in enumerate(np.linspace(0, len(pictures), VIDEOS, endpoint=False).astype(int)):
        if not (path := scratch / "videos" / f"class{number % 2}" / f"{number}.mp4").exists():
            write_video(path, (pictures * FRAMES)[first : first + FRAMES])
    shutil.rmtree(scratch / "pack", ignore_errors=True)
    before = cpu_seconds()
    pack = rw.pack(scratch / "videos", scratch / "pack")
    packing = (cpu_seconds() - before) / VIDEOS
    size = sum(file.stat().st_size for file in (scratch / "pack").iterdir()) / VIDEOS
    clips = rw.ClipDataset(pack, frames=16, stride=4, size=224, train=True, sampled_pack=False)
    before = time.process_time()
    for epoch in range(50):
        clips.set_epoch(epoch)
        [clips[row] for row in range(VIDEOS)]
    loading = (time.process_time() - before) / 50 / VIDEOS
    print(f"Measured: {size / 1e6:.2f} MB and {packing:.2f} core seconds a video; {loading * 1e3:.1f} ms a clip")
    print(f"Computed: {size * KINETICS_VIDEOS / 1e9:.0f} GB, {packing * KINETICS_VIDEOS / 3600:.0f} core hours")
    for gpus in (8, 64):
        rate = gpus * CLIPS_A_GPU_SECOND
        print(
            f"{gpus} GPUs: packed in {packing * KINETICS_VIDEOS / (gpus * CORES_A_GPU) / 60:.0f} min, "
            f"{loading * CLIPS_A_GPU_SECOND:.1f} loading cores each, {KINETICS_TRAINING_VIDEOS / rate:.0f} s an epoch, "
            f"at most {size * rate / 1e9:.1f} GB/s read"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
