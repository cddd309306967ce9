"""The program in docs/onnx.md gives the model's own answer, with neither reelwright nor torch."""

import json
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from drawn import write_video
from paths import ROOT
from torch import nn

import reelwright as rw

FRAMES = 4
TOLERANCE = 0.03
"""Of a probability. The program scales in RGB, and reelwright in YUV."""

FORBID_IMPORTS = "import sys; sys.modules.update(reelwright=None, torch=None)\n"
PRINT_RESULT = "\nprint(json.dumps([label, probabilities.tolist()]))"


class Probe(nn.Module):
    """Its logits depend on each quarter of each frame, so a wrong frame, crop or rotation shows."""

    def __init__(self):
        super().__init__()
        weights = torch.randn(FRAMES * 3 * 2 * 2, 4, generator=torch.Generator().manual_seed(0))
        self.weights = nn.Parameter(weights)

    def forward(self, clips):
        quarters = nn.functional.avg_pool2d(clips.flatten(1, 2), [side // 2 for side in clips.shape[-2:]])
        return (quarters.flatten(1) - 0.5) @ self.weights


def patches(number, size):
    """Smooth colours that are new in each frame."""
    return cv2.resize(np.random.default_rng(number).integers(30, 226, (3, 4, 3), np.uint8), size[::-1])


def export_probe(data, folder, options):
    options = {"steps": 1, "frames": FRAMES, "size": "24,32", "precision": "fp32"} | options
    model = rw.train(data, folder / "run", model=Probe(), **options)
    model.export(folder / "model.onnx")
    return model


def run_program(folder):
    program = re.search(r"^```python\n(.*?)^```", (ROOT / "docs/onnx.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    command = [sys.executable, "-c", FORBID_IMPORTS + program + PRINT_RESULT]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("options", "video"),
    [
        pytest.param({"fps": 10}, {}, id="fps"),
        pytest.param({"stride": 3, "crops": 1, "crop_share": 0.5}, {}, id="crop", marks=pytest.mark.slow),
        pytest.param({"segments": True, "region": "8,4,32,40"}, {}, id="region", marks=pytest.mark.slow),
        pytest.param(
            {"fps": 10},
            {"frames": 6, "prepare": lambda stream: stream.set_display_rotation(90)},
            id="short and rotated",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_program_agrees_with_predict(options, video, shapes, tmp_path):
    model = export_probe(shapes, tmp_path, options)
    clip = write_video(tmp_path / "clip.mp4", draw=patches, **video)
    done = run_program(tmp_path)
    assert done.returncode == 0, done.stderr
    label, probabilities = json.loads(done.stdout.splitlines()[-1])

    expected = model.predict(clip, clips=1)
    assert label == expected.label
    assert probabilities == pytest.approx(list(expected.probabilities.values()), abs=TOLERANCE)
    of_other_frames = model.predict(clip, clips=1, stride=1).probabilities
    assert probabilities != pytest.approx(list(of_other_frames.values()), abs=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"loop": True}, {"crops": 3}], ids=str)
def test_the_program_refuses_what_it_would_sample_wrongly(options, shapes, tmp_path):
    export_probe(shapes, tmp_path, options)
    write_video(tmp_path / "clip.mp4")
    assert "NotImplementedError" in run_program(tmp_path).stderr
