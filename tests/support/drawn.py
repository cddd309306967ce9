"""Videos whose frames show their own numbers, so that a test can tell which picture it was given."""

import subprocess
from fractions import Fraction

import av
import numpy as np
from scipy.ndimage import gaussian_filter

BITS = 8


def picture(number, size=(64, 96)):
    """The number as black and white bars, over a band of colours that moves."""
    height, width = size
    frame = np.empty((height, width, 3), np.uint8)
    frame[:] = np.where((number >> (np.arange(width) * BITS // width)) & 1, 230, 25)[None, :, None]
    ys, xs = np.mgrid[height // 2 : height, :width]
    for channel in range(3):
        frame[height // 2 :, :, channel] = 128 + 90 * np.sin((xs + 2 * number) / (5 + 2 * channel) + ys / 7)
    return frame


def number_of(frame):
    height, width = frame.shape[:2]
    return sum(int(frame[height // 4, int((bit + 0.5) * width / BITS)].mean() > 128) << bit for bit in range(BITS))


def numbers_of(frames):
    return [number_of(np.asarray(frame)) for frame in frames]


def write_video(
    path,
    frames=50,
    codec="libx264",
    options=None,
    size=(64, 96),
    pix_fmt="yuv420p",
    rate=25,
    stamps=None,
    draw=picture,
    container_options=None,
    prepare=None,
    **tags,
):
    """`tags` are set on the codec, and `prepare` is given the stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if options is None:
        options = {"g": "12", "bf": "2"} if codec == "libx264" else {"g": "12"}
    if codec == "libx264":  # or with AVX-512 a test gets other pixels in each run
        options = options | {"x264-params": f"{options.get('x264-params', '')}:cpu-independent=1".lstrip(":")}
    with av.open(f"file:{path}", "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate, options)
        (stream.height, stream.width), stream.pix_fmt, stream.thread_count = size, pix_fmt, 1
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        if prepare:
            prepare(stream)
        for number, stamp in enumerate(range(frames) if stamps is None else stamps):
            frame = draw(number, size)
            if isinstance(frame, np.ndarray):
                frame = av.VideoFrame.from_ndarray(frame, "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def ffmpeg_frames(program, path, size, filters=()):
    """Yields what the ffmpeg program decodes, as RGB."""
    command = [program, "-v", "quiet", "-nostdin", "-i", f"file:{path}", "-an", "-fps_mode", "passthrough", *filters]
    with subprocess.Popen([*command, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"], stdout=subprocess.PIPE) as process:
        while raw := process.stdout.read(size[0] * size[1] * 3):
            yield np.frombuffer(raw, np.uint8).reshape(*size, 3)


def difference(a, b):
    return np.abs(np.asarray(a, np.float32) - np.asarray(b, np.float32)).mean()


def bar(rng, way, frames, size=32):
    """A bar that goes round and round, left (-1) or right (1). Backwards, either is the other."""
    places = rng.uniform(0, 1) + way * rng.uniform(0.07, 0.11) * np.arange(frames)[:, None]
    profile = np.cos(np.pi * (np.arange(size) / size - places)) ** 8
    ground = rng.uniform(0, 60, 3) + rng.uniform(0, 20, (size, 1, 3))
    return (ground + profile[:, None, :, None] * rng.uniform(120, 170, 3)).astype(np.uint8)


def bars(folder, count, seed):
    """Two classes that only the order of the frames tells apart."""
    rng, ways = np.random.default_rng(seed), [-1, 1] * count
    labels = np.array(["left", "right"] * count)
    np.savez(path := folder / f"bars{seed}.npz", video=[bar(rng, way, 16) for way in ways], label=labels)
    return path


def gliding(count, frames=8, size=(32, 32), channels=1, seed=0):
    """uint8 (N, T, H, W, C): a soft blob in each, which goes straight on at its own velocity."""
    rng = np.random.default_rng(seed)
    velocity = rng.uniform(-2, 2, (count, 1, 2))
    places = np.array(size) * rng.uniform(0.35, 0.65, (count, 1, 2)) + velocity * (
        np.arange(frames)[:, None] - frames / 2
    )
    offsets = np.indices(size).transpose(1, 2, 0) - places[:, :, None, None]
    blobs = np.exp(-np.square(offsets).sum(-1, keepdims=True) / 12)
    return (blobs * rng.uniform(150, 255, (count, 1, 1, 1, channels))).astype(np.uint8)


def waves(steps, seed=0):
    """float64 (T, 3): tides in very different units, one of them on a level that float32 could not resolve."""
    time = np.arange(steps)[:, None] + 100 * seed
    return np.sin(time / [3.0, 5.0, 7.0]) * [1e-3, 50.0, 2.0] + [0.0, -20.0, 1e9]


def showers(steps, size=(32, 40), velocity=(1, 2), seed=0):
    """Rain as (T, H, W) that drifts by whole cells, and slowly changes. It is mostly 0, with a long tail."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(steps, *size)), (3, 2, 2), mode="wrap")
    moved = np.stack([np.roll(frame, np.multiply(step, velocity), (0, 1)) for step, frame in enumerate(noise)])
    return (3 * (moved / noise.std() - 0.5).clip(0) ** 1.5).astype(np.float32)
