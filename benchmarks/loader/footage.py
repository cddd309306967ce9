"""The videos of the benchmark, in every form that a reader takes. What was made before is kept."""

from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

import reelwright as rw
from reelwright.api.peers import write_plain_copy
from reelwright.io.files import atomic_path
from reelwright.io.machine import usable_cores
from reelwright.io.processes import prefetch_map

LEAST_SIDE, JOINED, MOST_CLIPS = 720, 5, 50


@dataclass(frozen=True)
class VideoSource:
    pack: object
    forms: dict[str, list]
    """For each video, what a reader is handed."""
    bytes: dict[str, int]
    luma_psnr: list[float]


def hd_clips(data):
    paths = [example.footage.name for example in rw.open_dataset(data)]
    found = [path for path in paths if min(_size_of(path)) >= LEAST_SIDE][:MOST_CLIPS]
    if len(found) < JOINED:
        raise SystemExit(f"{data}: has {len(found)} videos of {LEAST_SIDE}p or more. Give data with {JOINED} or more.")
    return found


def _size_of(path):
    with av.open(path) as container:
        return container.streams.video[0].height, container.streams.video[0].width


def joined(clips, folder):
    """At 720p, with x264's defaults."""

    def join(first):
        if not (target := folder / f"{first // JOINED}.mp4").exists():
            with atomic_path(target) as partial, av.open(partial, "w", "mp4") as container:
                stream = container.add_stream("libx264", 30, width=1280, height=720)
                for picture in (one for path in clips[first : first + JOINED] for one in rw.open_video(path)):
                    frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(1280, 720, "yuv420p")
                    container.mux(stream.encode(frame))
                container.mux(stream.encode())
        return str(target)

    return list(map(join, range(0, len(clips) - JOINED + 1, JOINED)))


def in_every_form(originals, folder):
    folder.mkdir(parents=True, exist_ok=True)
    pack = rw.pack(originals, folder / "pack", overwrite=True)

    def forms_of(row):
        plain, own, jpegs = folder / f"{row}.plain.mp4", folder / f"{row}.pack.mp4", folder / str(row)
        error = write_plain_copy(pack.video(row), pack.settings, plain)
        own.write_bytes(pack.track(row).mp4)
        jpegs.mkdir(exist_ok=True)
        frames = np.stack(list(rw.open_video(plain)))
        for number, frame in enumerate(frames):
            cv2.imwrite(f"{jpegs}/{number}.jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])
        return plain, own, jpegs, frames, 10 * np.log10(255**2 / error)

    plain, own, jpegs, frames, psnr = zip(*prefetch_map(forms_of, range(len(pack)), usable_cores()), strict=True)
    forms = {"originals": pack.column("source"), "plain copies": plain, "pack's MP4s": own}
    sizes = {name: sum(Path(path).stat().st_size for path in paths) for name, paths in forms.items()}
    sizes["JPEG frames"] = sum(file.stat().st_size for one in jpegs for file in one.iterdir())
    return VideoSource(pack, forms | {"JPEG frames": jpegs, "raw frames": frames}, sizes, list(psnr))
