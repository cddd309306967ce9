"""Wraps the other video readers that the loader is timed against, and makes the plain copies that they do best on."""

import importlib
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType

from reelwright.config.data import PackSettings
from reelwright.data.loader.cropping import frame_planes
from reelwright.media.container import Location
from reelwright.media.conversion import Converter, Pixels
from reelwright.media.scan import Scan
from reelwright.media.video import Video

PeerReader = Callable[[str, list[int]], Pixels]


def _torchcodec(path: str, indices: list[int]) -> Pixels:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(Path(path).absolute(), dimension_order="NHWC", num_ffmpeg_threads=1, seek_mode="approximate")
    # In this, its faster mode, it goes by the header's count, which may be short.
    last = len(decoder) - 1
    return np.asarray(decoder.get_frames_at([min(index, last) for index in indices]).data.numpy())


def _decord(path: str, indices: list[int]) -> Pixels:
    import decord

    reader = decord.VideoReader(str(Path(path).absolute()), num_threads=1)
    return np.asarray(reader.get_batch([min(index, len(reader) - 1) for index in indices]).asnumpy())


def installed_peers() -> tuple[dict[str, PeerReader], dict[str, str]]:
    """Return the readers that can be used, and why the others cannot."""
    usable: dict[str, PeerReader] = {}
    absent = {}
    for name, module, read in (("TorchCodec", "torchcodec.decoders", _torchcodec), ("decord", "decord", _decord)):
        try:
            importlib.import_module(module)
            usable[name] = read
        except ModuleNotFoundError:
            absent[name] = f"not installed (pip install {name.lower()})"
        except (ImportError, OSError, RuntimeError) as error:
            absent[name] = f"does not load: {str(error).strip().splitlines()[0]}"
    return usable, absent


def write_plain_copy(packed: Video, settings: PackSettings, target: Path) -> float:
    """Encode a packed video's original at the same size, with x264's defaults at crf 20.

    Returns the pack's mean squared error in luma, since the same pass has the area-scaled original at hand.
    """
    scan = Scan(Location(packed.name))
    errors = []
    rate = Fraction(packed.fps).limit_denominator(1001)
    with target.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, {"crf": "20"})
        stream.height, stream.width = packed.size
        stream.pix_fmt = "yuv420p"
        stream.thread_count = 1
        pairs = zip(scan, packed.planar(range(len(packed)), settings), strict=True)
        for number, (original, from_pack) in enumerate(pairs):
            if number == 0:
                convert = Converter.for_pack(packed.name, scan.geometry, settings)
            frame = convert(original)
            errors.append(np.square(frame_planes(frame)[0].astype(np.float32) - frame_planes(from_pack)[0]).mean())
            frame.pts = number
            frame.time_base = 1 / rate
            frame.pict_type = PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return float(np.mean(errors))
