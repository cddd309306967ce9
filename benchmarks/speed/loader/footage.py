"""Makes the videos of the benchmark in every form that a reader takes. What was made before is kept."""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from recording import hd_clips, join

import reelwright as rw
from reelwright.api.peers import write_plain_copy
from reelwright.data.loader.cropping import frame_planes
from reelwright.io.files import write_json
from reelwright.io.machine import usable_cores
from reelwright.io.processes import prefetch_map
from reelwright.media.container import Location
from reelwright.media.conversion import Converter
from reelwright.media.scan import Scan

CLIPS_JOINED = 5


@dataclass(frozen=True)
class Footage:
    pack: object
    forms: dict[str, list]
    """For each video, what a reader is handed."""
    bytes: dict[str, int]
    luma_psnr: list[float]


def short_clips(data, scratch):
    return in_every_form(hd_clips(data), scratch / "clips" / "short")


def ten_second_videos(data, scratch):
    clips = hd_clips(data)
    folder = scratch / "clips" / "joined"
    videos = [
        str(join(clips[number * CLIPS_JOINED : (number + 1) * CLIPS_JOINED], folder / f"{number}.mp4"))
        for number in range(len(clips) // CLIPS_JOINED)
    ]
    return in_every_form(videos, folder)


def in_every_form(originals, folder):
    pack = rw.pack(originals, folder / "pack", overwrite=True)

    def forms_of(row):
        own = folder / pack.key(row)  # the key changes with the original
        if not (done := own / "error.json").exists():
            (own / "frames").mkdir(parents=True, exist_ok=True)
            error = write_plain_copy(pack.video(row), pack.settings, own / "plain.mp4")
            (own / "pack.mp4").write_bytes(pack.track(row).mp4)
            for number, frame in enumerate(rw.open_video(own / "plain.mp4")):
                cv2.imwrite(f"{own}/frames/{number}.jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])
            write_json(done, error)
        return own / "plain.mp4", own / "pack.mp4", own / "frames", decibels(json.loads(done.read_text()))

    plain, packed, jpegs, psnr = zip(*prefetch_map(forms_of, range(len(pack)), usable_cores()), strict=True)
    forms = {"originals": pack.column("source"), "plain copies": plain, "pack's MP4s": packed}
    sizes = {name: sum(Path(path).stat().st_size for path in paths) for name, paths in forms.items()}
    sizes["JPEG frames"] = sum(file.stat().st_size for one in jpegs for file in one.iterdir())
    return Footage(pack, forms | {"JPEG frames": jpegs}, sizes, list(psnr))


def decibels(squared_error):
    return 10 * np.log10(255**2 / max(squared_error, 1e-9))


def sampled_quality(video, sources):
    """Return the bytes and the luma PSNR of a video's copy in each sampled pack, against its area-scaled original."""
    subsets = [source.layout(video).copy.subset for source in sources]
    paths = [Path(source.layout(video).copy.path) for source in sources]
    copies = [source.planar(video, subset.frames.tolist())[0] for source, subset in zip(sources, subsets, strict=True)]
    errors = [[] for _ in sources]
    for number, frame in enumerate(scan := Scan(Location(video.name))):
        if number == 0:
            converters = [Converter(scan.geometry, subset.size, "yuv420p", "auto") for subset in subsets]
        for subset, convert, copy, found in zip(subsets, converters, copies, errors, strict=True):
            if number in subset.frames:
                original = frame_planes(convert(frame))[0].astype(np.float32)
                found.append(np.square(original - frame_planes(next(copy))[0]).mean())
    return [(path.stat().st_size, decibels(np.mean(found))) for path, found in zip(paths, errors, strict=True)]
