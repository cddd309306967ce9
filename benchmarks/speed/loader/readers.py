"""Other readers, each in the configurations that may be its fastest. All work on one thread."""

import functools
from dataclasses import dataclass

import av
import cv2
import decord
import numpy as np
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize


@dataclass(frozen=True)
class Wanted:
    frames: list[int]
    """Rising."""
    box: tuple[float, float, float, float]
    """Top, left, height and width, as shares of the frame."""
    side: int

    @property
    def scaled(self):
        """The size of a whole frame in which the box needs no further scaling."""
        return round(self.side / self.box[2]), round(self.side / self.box[3])

    def cut_from(self, pictures, bgr=False):
        clip = np.empty((len(self.frames), self.side, self.side, 3), np.uint8)
        for target, picture in zip(clip, pictures, strict=True):
            top, left, height, width = (round(s * n) for s, n in zip(self.box, picture.shape[:2] * 2, strict=True))
            top, left = min(top, picture.shape[0] - height), min(left, picture.shape[1] - width)
            _scale(picture[top : top + height, left : left + width], target)
            if bgr:
                cv2.cvtColor(target, cv2.COLOR_BGR2RGB, dst=target)
        return clip


def _scale(picture, target):
    """warpAffine, which our loader uses, is the faster on small pictures, and resize on large ones."""
    if len(picture) > 2 * len(target):
        cv2.resize(picture, target.shape[:2], dst=target)
        return
    down, across = (side / len(target) for side in picture.shape[:2])
    matrix = np.array([[across, 0, across / 2 - 0.5], [0, down, down / 2 - 0.5]])
    cv2.warpAffine(
        picture, matrix, target.shape[:2], target, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    )


def torchcodec(path, wanted, seek, resize):
    transforms = [Resize(wanted.scaled)] if resize else None
    decoder = VideoDecoder(path, dimension_order="NHWC", seek_mode=seek, transforms=transforms)
    last = len(decoder) - 1  # the approximate mode goes by the header's count, which may be short
    return wanted.cut_from(decoder.get_frames_at([min(number, last) for number in wanted.frames]).data.numpy())


def by_decord(path, wanted, resize):
    height, width = wanted.scaled if resize else (-1, -1)
    reader = decord.VideoReader(str(path), num_threads=1, height=height, width=width)
    return wanted.cut_from(reader.get_batch([min(number, len(reader) - 1) for number in wanted.frames]).asnumpy())


@functools.cache
def _times(path):
    """A user would keep these in an index, so after the first reading they cost nothing."""
    with av.open(path) as container:
        return sorted(packet.pts for packet in container.demux(video=0) if packet.size)


def pyav(path, wanted, resize):
    times, pictures = [_times(path)[number] for number in wanted.frames], []
    size = dict(zip(("height", "width"), wanted.scaled, strict=True)) if resize else {}
    with av.open(path) as container:
        stream, reformatter = container.streams.video[0], av.video.reformatter.VideoReformatter()
        stream.thread_count = 1
        container.seek(times[0], stream=stream)
        for frame in container.decode(stream):
            if frame.pts >= times[len(pictures)]:
                pictures.append(reformatter.reformat(frame, format="rgb24", threads=1, **size).to_ndarray())
                if len(pictures) == len(times):
                    break
    return wanted.cut_from(pictures)


def opencv(path, wanted, seek):
    capture, at, pictures = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), 0, []
    if seek and wanted.frames[0]:
        capture.set(cv2.CAP_PROP_POS_FRAMES, at := wanted.frames[0])
    for number in wanted.frames:
        for _ in range(number - at):
            capture.grab()
        found, picture = capture.read()
        pictures.append(picture if found else pictures[-1])
        at = number + 1
    return wanted.cut_from(pictures, bgr=True)


def jpegs(folder, wanted):
    """OpenCV decodes JPEG with libjpeg-turbo, which can halve a picture on the way."""
    mode = cv2.IMREAD_REDUCED_COLOR_2 if wanted.side <= 128 else cv2.IMREAD_COLOR
    return wanted.cut_from((cv2.imread(f"{folder}/{number}.jpg", mode) for number in wanted.frames), bgr=True)


def raw(frames, wanted):
    return wanted.cut_from(frames[number] for number in wanted.frames)


def _with_each(read, flag):
    return {f"{flag}={value}": functools.partial(read, **{flag: value}) for value in (False, True)}


VIDEO_READERS = {
    # Its seek modes are too close for a short trial, so both are timed.
    "TorchCodec (exact)": _with_each(functools.partial(torchcodec, seek="exact"), "resize"),
    "TorchCodec (approximate)": _with_each(functools.partial(torchcodec, seek="approximate"), "resize"),
    "decord": _with_each(by_decord, "resize"),
    "PyAV": _with_each(pyav, "resize"),
    "OpenCV": _with_each(opencv, "seek"),
}
MAIN_PEERS = ("TorchCodec (exact)", "TorchCodec (approximate)", "decord")
TORCHCODEC_OR_DECORD = {
    f"{reader}, {name}": read for reader in MAIN_PEERS for name, read in VIDEO_READERS[reader].items()
}
"""The originals are slow to read, so only the fastest of these in a trial is timed on them."""
