import subprocess

import av
import numpy as np
import pytest
from drawn import difference, write_video
from PIL import Image

import reelwright as rw
from reelwright.media.container import Location
from reelwright.media.conversion import Converter
from reelwright.media.scan import Scan

PQ, HLG = 16, 18
PATCHES = np.array(
    [[200, 60, 110], [40, 120, 200], [60, 160, 70], [210, 170, 140], [120, 120, 120], [30, 30, 30], [190, 180, 40]]
)
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
LUMA = np.array([0.2627, 0.6780, 0.0593])


def write_signals(path, signals, transfer):
    """A lossless 10-bit BT.2020 video, with one flat frame for each R'G'B' signal."""

    def flat(number, size):
        red, _, blue = signal = np.broadcast_to(signals[number], 3)
        luma = signal @ LUMA
        yuv = np.round([64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746])
        frame = av.VideoFrame(size[1], size[0], "yuv420p10le")
        for plane, level in zip(frame.planes, yuv, strict=True):
            plane.update(np.full(plane.buffer_size // 2, level, "<u2").tobytes())
        return frame

    tags = {"color_primaries": 9, "colorspace": 9, "color_trc": transfer}
    return write_video(path, len(signals), options={"qp": "0"}, pix_fmt="yuv420p10le", draw=flat, **tags)


def pq_signal(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg_signal(nits):
    scene = (nits / 1000) ** (1 / 1.2)
    curved = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), curved)


def colours_of(video):
    return np.array([frame[9, 9] for frame in video], int)


@pytest.mark.parametrize(("transfer", "signal"), [(PQ, pq_signal), (HLG, hlg_signal)])
def test_sdr_colours_encoded_by_the_curves_of_bt2100_come_back(tmp_path, transfer, signal):
    nits = 203 * (PATCHES / 255) ** 2.4 @ BT709_TO_BT2020.T
    video = rw.open_video(write_signals(tmp_path / "a.mp4", signal(nits), transfer))
    assert colours_of(video) == pytest.approx(PATCHES, abs=3)
    assert video.warnings == ()


@pytest.mark.parametrize(("transfer", "grey_card", "white"), [(PQ, 0.38, 0.58), (HLG, 0.38, 0.75)])
def test_the_levels_of_bt2408_and_the_highlights_above_them(tmp_path, transfer, grey_card, white):
    signals = [0, grey_card, white, white + 0.08, 1]
    levels = colours_of(rw.open_video(write_signals(tmp_path / "a.mp4", signals, transfer)))
    assert np.ptp(levels, axis=1).max() <= 1
    black, grey, diffuse, highlight, peak = levels[:, 1]
    assert black == 0
    assert grey == pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=2)
    assert 0.9 * 255 < diffuse < highlight < peak


def saturation(rgb):
    return np.asarray(Image.fromarray(rgb).convert("HSV"))[..., 1].mean()


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_a_picture_that_ffmpeg_converted_keeps_its_saturation_and_brightness(tmp_path, ffmpeg, transfer):
    if "zscale" not in subprocess.run([ffmpeg, "-filters"], capture_output=True, text=True, check=True).stdout:
        pytest.skip("this ffmpeg has no zscale")
    sdr = np.tile(np.vstack([PATCHES, [250, 250, 250]]).repeat(16, axis=0), (32, 1, 1)).astype(np.uint8)
    Image.fromarray(sdr).save(tmp_path / "sdr.png")
    convert = f"format=gbrp,zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv444p10le"
    tags = ["-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    command = [ffmpeg, "-v", "error", "-nostdin", "-i", "sdr.png", "-vf", convert, *tags, "-c:v", "ffv1", "hdr.mkv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    (found,) = rw.open_video(tmp_path / "hdr.mkv")
    assert saturation(found) == pytest.approx(saturation(sdr), rel=0.04)
    assert found.mean() == pytest.approx(sdr.mean(), rel=0.04)


def test_a_pack_with_a_region_holds_the_mapped_colours(tmp_path):
    path = write_signals(tmp_path / "a.mp4", hlg_signal(203 * (PATCHES / 255) ** 2.4 @ BT709_TO_BT2020.T), HLG)
    (example,) = rw.pack(path, tmp_path / "pack", region="8,8,48,32")
    assert colours_of(example.video) == pytest.approx(PATCHES, abs=6)


def test_a_frame_is_mapped_again_for_a_second_converter(tmp_path):
    """A timeline converts each frame for the model, and then for the drawing."""
    scan = Scan(Location(str(write_signals(tmp_path / "a.mp4", [[0.5, 0.3, 0.2]], PQ))))
    (frame,) = scan
    first, second = (Converter(scan.geometry, (32, 48), "rgb24", "auto")(frame).to_ndarray() for _ in range(2))
    assert difference(first, second) == 0
