"""An open file or a file's bytes is refused with the remedy, wherever data is taken."""

import io

import pytest
from paths import TESTS
from torch import nn

import reelwright as rw

FORMATS = TESTS / "formats"


@pytest.fixture
def takers(untrained, tmp_path):
    segmenter = rw.load(FORMATS / "segment-run-v1")
    return [
        rw.open_video,
        rw.open_dataset,
        rw.check,
        rw.ClipDataset,
        untrained.predict,
        untrained.timeline,
        untrained.evaluate,
        segmenter.predict,
        lambda given: segmenter.predict("a.mp4", mask=given),
        lambda given: untrained.predict([given, given]),
        lambda given: rw.open_dataset([(given, "a")]),
        lambda given: rw.train(given, tmp_path / "run", task="forecast", model=nn.Identity()),
    ]


def test_an_open_file(takers, shapes):
    path = min(shapes.rglob("*.mp4"))
    for take in [*takers, lambda file: rw.open_dataset({"video": [file], "label": ["a"]})]:
        with path.open("rb") as file, pytest.raises(rw.ReelwrightError) as caught:
            take(file)
        assert str(caught.value) == f"{path}: is given as an open file. Give its path instead."


@pytest.mark.parametrize("kind", [io.BytesIO, bytes, bytearray, memoryview])
def test_a_file_in_memory(takers, shapes, kind):
    content = min(shapes.rglob("*.mp4")).read_bytes()
    for take in takers:
        with pytest.raises(rw.ReelwrightError, match="to a file, and give its path"):
            take(kind(content))
