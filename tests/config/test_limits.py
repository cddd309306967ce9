"""Input past each real limit is refused in a process that has too little memory to take it in."""

import os
import struct
import subprocess
import sys
import zlib

import av
import numpy as np
import pytest
from drawn import write_video
from masked_videos import save, save_frames
from record_files import masked_crc

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")]

# The processor's seconds are capped, not the clock's, so a busy machine changes nothing. Helpers inherit both caps.
_CAPS = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)), resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
"""
_COMMAND = "from reelwright.cli.main import main; sys.exit(main())"
_SIDE = 12_000
"""144 million pixels: 0.4 GB as RGB, and more than the cap as floats."""


def refusal(code, *arguments):
    command = [sys.executable, "-c", _CAPS + code, *map(str, arguments)]
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each thread's stack counts as data
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | one_thread, timeout=300)
    assert done.returncode == 1, done.stderr
    assert "MemoryError" not in done.stdout + done.stderr
    return done.stdout + done.stderr


def png(path, side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), zlib.compress(bytes(side * (1 + side // 8)), 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
    return path


def huge_video(folder):
    with av.open(folder / "huge.avi", "w") as container:
        stream = container.add_stream("png", 25)
        stream.width, stream.height, stream.pix_fmt = _SIDE, _SIDE, "monob"
        packet = av.Packet(png(folder / "frame.png", _SIDE).read_bytes())
        packet.stream, packet.pts, packet.dts = stream, 0, 0
        container.mux(packet)
    return folder / "huge.avi"


def huge_pictures(folder):
    for number in range(2):
        png(folder / "huge" / f"{number}.png", _SIDE)
    return folder / "huge"


def huge_mask(folder):
    save_frames(folder / "JPEGImages" / "huge", range(2))
    png(folder / "Annotations" / "huge" / "00000.png", _SIDE)
    return folder


def huge_array(folder):
    np.lib.format.open_memmap(folder / "huge.npy", "w+", np.float32, (2, _SIDE, _SIDE, 3))  # a file of holes
    return folder / "huge.npy"


@pytest.mark.parametrize("make", [huge_video, huge_pictures, huge_mask, huge_array])
def test_pixels_a_frame(tmp_path, make):
    said = refusal(_COMMAND, "check", make(tmp_path))
    assert "12000x12000" in said
    assert "134,217,728 pixels" in said


def test_pixels_a_frame_for_a_forecaster(tmp_path):
    assert "134,217,728 pixels" in refusal(_COMMAND, "check", huge_array(tmp_path), "--task", "forecast")


def test_bytes_a_record(tmp_path):
    length = struct.pack("<Q", 2**31 + 1)
    (path := tmp_path / "huge.tfrecord").write_bytes(length + masked_crc(length))
    os.truncate(path, 2**31 + 17)
    assert "record 0, at byte 0, claims 2.1 GB, past the limit" in refusal(_COMMAND, "check", path)


def test_frames_held_in_memory(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2, size=(720, 1280))
    said = refusal("import reelwright as rw; rw.open_video(sys.argv[1]).frames([0, 1] * 1600)", path)
    assert "a.mp4: 3,200 frames would take 8.8 GB, past the limit" in said


def test_frames_a_clip(numbered, tmp_path):
    said = refusal("import reelwright as rw; rw.ClipDataset(sys.argv[1], frames=10_000, size=548)", numbered)
    assert "10,000 frames of 548x548 would take 9.0 GB" in said


def test_objects_a_mask(tmp_path):
    ids = np.arange(60_000, dtype=np.uint16).reshape(200, 300).repeat(4, 0).repeat(4, 1)
    for number in range(2):
        save(tmp_path / "JPEGImages" / "crowd" / f"{number:05d}.jpg", np.zeros((*ids.shape, 3), np.uint8))
        save(tmp_path / "Annotations" / "crowd" / f"{number:05d}.png", ids)
    assert "past the limit of 254 objects" in refusal(_COMMAND, "check", tmp_path)
