"""Turns HDR pictures, in HLG or PQ, into SDR BT.709.

Light is worked out as in BT.2100, and measured against the reference white of BT.2408, which becomes SDR's white.
Most of SDR's range keeps its brightness, and brighter light is compressed into what is left.
"""

import functools

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

PQ = 16
HLG = 18
"""These are FFmpeg's numbers for the two transfer functions."""
HDR_FORMAT = "gbrp16le"
"""`tone_map` takes frames in this pixel format."""

_REFERENCE_WHITE_NITS = 203
_PQ_PEAK_NITS = 10_000
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
_SDR_GAMMA = 2.4
_KNEE = 0.7
"""Light is left as it is up to this share of reference white."""
_LEVELS = 2**16
_BAND_PIXELS = 2**15
"""A band of rows has few enough pixels to stay in the processor's cache."""

_WHITE_POINT = (0.3127, 0.3290)
_BT709, _BT2020, _DISPLAY_P3 = 1, 9, 12
_PRIMARIES = {
    _BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    _BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    _DISPLAY_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}

Light = NDArray[np.float32]


def tone_map(frame: VideoFrame, transfer: int, primaries: int) -> VideoFrame:
    """Convert an HDR frame to rgb24. Each pixel is mapped alone, so brightness never drifts along a video."""
    primaries = primaries if primaries in _PRIMARIES else _BT2020
    green, blue, red = (
        np.ndarray((frame.height, frame.width), "<u2", plane, 0, (plane.line_size, 2))  # type: ignore[arg-type]
        for plane in frame.planes
    )
    picture = np.empty((frame.height, frame.width, 3), np.uint8)
    rows = max(1, _BAND_PIXELS // frame.width)
    for top in range(0, frame.height, rows):
        band = slice(top, top + rows)
        light = _light_table(transfer).take([red[band], green[band], blue[band]])
        light = np.einsum("ij,jhw->ihw", _to_bt709(primaries), light).clip(min=0)
        # Square roots spend the table's entries on the dark shades, where the gamma curve is steep.
        indices = np.sqrt(light * _highlight_gain(light)) * (_LEVELS - 1)
        for channel, levels in enumerate(_sdr_table().take(indices.astype(np.intp), mode="clip")):
            picture[band, :, channel] = levels
    return VideoFrame.from_ndarray(picture, "rgb24")


@functools.cache
def _light_table(transfer: int) -> Light:
    """Return the displayed light for each level of the signal, in units of reference white."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        share = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        nits = share * _PQ_PEAK_NITS
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        # On each channel, as in SDR cameras and FFmpeg's zscale. On luminance alone it would leave colours paler.
        nits = scene**_HLG_SYSTEM_GAMMA * _HLG_PEAK_NITS
    return np.asarray(nits / _REFERENCE_WHITE_NITS, np.float32)


def _highlight_gain(light: Light) -> Light:
    """Apply Reinhard's curve above the knee. All three channels get one gain, which keeps hue and saturation."""
    brightest = np.maximum(light.max(axis=0), _KNEE)
    excess = brightest - _KNEE
    return np.asarray((_KNEE + (1 - _KNEE) * excess / (excess + 1 - _KNEE)) / brightest)


@functools.cache
def _sdr_table() -> NDArray[np.uint8]:
    """Return the levels for a BT.1886 display, indexed by the square root of the light."""
    return np.asarray(np.round(255 * np.linspace(0, 1, _LEVELS) ** (2 / _SDR_GAMMA)), np.uint8)


def _to_xyz(primaries: int) -> Light:
    *colours, white = (np.array([x, y, 1 - x - y]) / y for x, y in (*_PRIMARIES[primaries], _WHITE_POINT))
    matrix = np.stack(colours, axis=1)
    return np.asarray(matrix * np.linalg.solve(matrix, white), np.float32)


@functools.cache
def _to_bt709(primaries: int) -> Light:
    return np.asarray(np.linalg.solve(_to_xyz(_BT709), _to_xyz(primaries)), np.float32)
