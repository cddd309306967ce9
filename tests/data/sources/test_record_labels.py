"""Labels that records store as an integer's own bytes."""

import numpy as np
import pytest
from record_files import example, framed

import reelwright as rw


def labels_read(folder, stored):
    video = np.zeros(2 * 4 * 4 * 3, np.uint8).tobytes()
    records = (example({"video": video, "label": label, "group": label}) for label in stored)
    (folder / "a.tfrecord").write_bytes(framed(*records))
    data = rw.open_dataset(folder / "a.tfrecord", shape="2,4,4,3")
    assert data.column("labels") == [(group,) for group in data.column("group")]
    return data.column("group")


@pytest.mark.parametrize(
    ("kind", "numbers"),
    [("u1", range(101)), ("u1", [40, 48, 65, 97]), ("u1", [0, 200]), ("<i2", [3, 0x4141]), ("<i8", [0, 10, 400])],
)
def test_each_integer_is_its_own_class(tmp_path, kind, numbers):
    assert labels_read(tmp_path, [np.array(n, kind).tobytes() for n in numbers]) == list(map(str, numbers))


@pytest.mark.parametrize(
    "texts", [["0", "1", "2"], ["L", "R"], ["+", "~"], ["run\n", "hop\n"], ["go", "jump", "wave 2"]]
)
def test_short_text_stays_text(tmp_path, texts):
    assert labels_read(tmp_path, texts) == [text.strip() for text in texts]
