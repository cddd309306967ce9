"""Valid video files that readers get wrong. Each maker writes one, and `SOUND` gives the frames that it shows."""

from fractions import Fraction

import av
import numpy as np
from av.stream import Disposition
from drawn import picture, write_video

ALL = list(range(50))
VARIABLE_STAMPS = [*range(20), *range(20, 50, 5)]


def maker(**how):
    return lambda path: write_video(path, **how)


def cut_mid_gop(path):
    data = write_video(path, options={"g": "12", "bf": "2", "sc_threshold": "0"}).read_bytes()
    with av.open(str(path)) as container:
        start = [packet.pos for packet in container.demux(video=0) if packet.size][5]
    path.write_bytes(data[start:])


def joined(second_size, second_stamps):
    def make(path):
        first = write_video(path).read_bytes()
        path.write_bytes(first + write_video(path, size=second_size, stamps=second_stamps).read_bytes())

    return make


def latin1_title(path):
    write_video(path, codec="mpeg4", prepare=lambda stream: stream.container.metadata.update(title="cafe"))
    assert b"cafe" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))


def two_streams(path):
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("libx264", 25) for _ in range(2)]
        for stream, size in zip(streams, [(32, 48), (64, 96)], strict=True):
            stream.height, stream.width = size
        streams[1].disposition = Disposition.default.value
        for number in [*ALL, None]:
            for stream in streams:
                size = stream.height, stream.width
                container.mux(
                    stream.encode(None if number is None else av.VideoFrame.from_ndarray(picture(number, size)))
                )


def audio(path, cover=False):
    with av.open(str(path), "w") as container:
        sound = container.add_stream("aac", 8000, layout="mono")
        if cover:
            art = container.add_stream("mjpeg", 1, height=64, width=96, pix_fmt="yuvj420p")
            art.disposition = Disposition.attached_pic.value
            container.mux([*art.encode(av.VideoFrame.from_ndarray(picture(0))), *art.encode(None)])
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        container.mux([*sound.encode(samples), *sound.encode(None)])


def _x264(parameters, **how):
    return maker(options={"x264-params": parameters}, **how)


_FAST_VPX = {"g": "12", "deadline": "realtime", "cpu-used": "8"}

SOUND = {
    "base.mp4": (maker(), ALL),
    "open_gop.mp4": (_x264("open-gop=1:keyint=12:bframes=3:b-adapt=0:scenecut=0"), ALL),
    "open_gop_hevc.mp4": (
        maker(codec="libx265", options={"x265-params": "keyint=8:bframes=3:b-adapt=0:log-level=none:pools=none"}),
        ALL,
    ),
    "intra_refresh.mp4": (_x264("intra-refresh=1:keyint=12:scenecut=0"), ALL),
    "b_frames.avi": (maker(), ALL),
    "mpeg4_b_frames.avi": (maker(codec="mpeg4", options={"g": "12", "bf": "2"}), ALL),
    "dropped_frames.avi": (maker(codec="mpeg4", stamps=VARIABLE_STAMPS), list(range(26))),
    "raw.h264": (maker(), ALL),
    "offset.ts": (maker(stamps=range(100, 150)), ALL),
    "mid_gop.ts": (cut_mid_gop, list(range(12, 50))),
    "program.mpg": (maker(codec="mpeg2video", options={"g": "12", "bf": "2"}), ALL),
    "edit_list.mp4": (maker(stamps=range(-8, 42)), list(range(8, 50))),
    "fragmented.mp4": (maker(container_options={"movflags": "frag_keyframe+empty_moov"}), ALL),
    "no_duration.webm": (maker(codec="libvpx", options=_FAST_VPX, container_options={"live": "1"}), ALL),
    "milliseconds.mkv": (maker(rate=30), ALL),
    "variable.mp4": (maker(stamps=VARIABLE_STAMPS), list(range(26))),
    "clock_reset.ts": (joined((64, 96), None), ALL + ALL),
    "resize.ts": (joined((48, 64), range(52, 102)), ALL + ALL),
    "anamorphic.mp4": (maker(sample_aspect_ratio=Fraction(2)), ALL),
    "full709.webm": (maker(codec="libvpx-vp9", options=_FAST_VPX, color_range=2, colorspace=1), ALL),
    "hlg.mp4": (maker(pix_fmt="yuv420p10le", color_primaries=9, colorspace=9, color_trc=18), ALL),
    "interlaced.mp4": (_x264("tff=1"), ALL),
    "odd.webm": (maker(codec="libvpx-vp9", options=_FAST_VPX, size=(65, 97)), ALL),
    "grey16.mkv": (maker(codec="ffv1", pix_fmt="gray16le"), ALL),
    "alpha.mov": (maker(codec="png", pix_fmt="rgba"), ALL),
    "motion_jpeg.avi": (maker(codec="mjpeg", pix_fmt="yuvj422p"), ALL),
    "uncompressed.avi": (maker(codec="rawvideo", pix_fmt="bgr24"), ALL),
    "palette.gif": (maker(codec="gif", pix_fmt="rgb8"), ALL),
    "two_streams.mkv": (two_streams, ALL),
    "latin1.avi": (latin1_title, ALL),
    "one_frame.mp4": (maker(frames=1), [0]),
}
