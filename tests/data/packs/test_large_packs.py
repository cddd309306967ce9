"""What changes when a pack is very large. benchmarks/million.py measures one."""

import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from configs import train_config
from hypothesis import given
from hypothesis import strategies as st

import reelwright as rw
from reelwright.data.checks import survey
from reelwright.data.checks.overlap import PackFingerprints
from reelwright.data.loader.mixing import Mix
from reelwright.data.packs import columns, mapped_index
from reelwright.data.sources.categorical import Categorical
from reelwright.tasks.classify.data import prepare


def resident_kilobytes(path):
    """As the kernel counts them."""
    return sum(
        map(int, re.findall(rf"{re.escape(str(path))}\n.*?Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.S))
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="asks Linux what is mapped")
def test_a_large_index_does_not_stay_in_the_memory_of_a_process(shapes, tmp_path, monkeypatch):
    wanted = [clip.frames for clip in rw.ClipDataset(shapes, 4, size=32)]
    monkeypatch.setattr(mapped_index, "_SMALL_BYTES", 0)
    pack = rw.pack(shapes, tmp_path / "pack")
    clips, index, resident = rw.ClipDataset(pack, 4, size=32), pack.path / pack.manifest["index"], []
    for row in range(len(pack)):
        assert torch.equal(clips[row].frames, wanted[row])
    for _ in range(16):
        pack._mapped.count_read()
        resident.append(resident_kilobytes(index))
    assert resident[0] > 0 == resident[-1]


@pytest.mark.slow
def test_train_says_that_it_compares_very_many_videos_only_as_files(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(survey, "MAX_QUICK_VIDEOS", 30)
    videos = sorted(shapes.rglob("*.mp4"))
    (tmp_path / "same.mp4").write_bytes(videos[0].read_bytes())
    (tmp_path / "padded.mp4").write_bytes(videos[1].read_bytes() + b"\0\0\0\x08free")
    rows = [f"{path},{path.parent.name},train" for path in videos]
    rows += [f"{name}.mp4,{videos[0].parent.name},val" for name in ("same", "padded")]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,split", *rows]))
    pack = rw.pack(tmp_path / "list.csv", tmp_path / "pack")

    def leaks(problems):
        return sorted(Path(problem.path).stem for problem in problems if problem.code == "leak")

    assert leaks(prepare(pack, None, train_config(), False, Mix()).partition.findings) == ["same"]
    assert "has over 30 videos, so their pictures are not compared" in capsys.readouterr().err
    assert leaks(rw.check(pack).problems) == ["padded", "same"]


names = st.sampled_from(["", "a", "b", "a,b", "é"])


@given(
    st.lists(names | st.none(), min_size=1) | st.lists(st.lists(names, max_size=3).map(tuple), min_size=1), st.data()
)
def test_a_column_reads_the_same_when_it_is_encoded(values, data):
    kind = pa.list_(pa.string()) if isinstance(values[0], tuple) else pa.string()
    cut = data.draw(st.integers(0, len(values)))
    rows = data.draw(st.lists(st.integers(0, len(values) - 1)))
    whole = columns.categorical(pa.chunked_array([values[:cut], values[cut:]], kind))
    joined = Categorical.joined([whole.take(rows), Categorical.of(values)])
    wanted = [values[row] for row in rows] + values
    distinct = [value for value in dict.fromkeys(wanted) if value is not None]
    assert list(whole) == values
    assert list(joined) == wanted
    assert joined.values == distinct
    assert joined.repeated().tolist() == [value is not None and wanted.count(value) > 1 for value in wanted]
    assert [{wanted[row] for row in rows} for rows in joined.rows_by_value()] == [{value} for value in distinct]


def test_a_columns_digest_follows_its_values_and_not_its_chunks():
    def digest(*chunks):
        return columns.text_digest(pa.chunked_array(chunks, pa.string()))

    assert digest(["a", "bc", "d"]) == digest(["a"], [], pa.array(["x", "bc", "d", "y"])[1:3])
    assert len({digest(["a", "bc"]), digest(["ab", "c"]), digest(["a", "bd"])}) == 3


def test_a_very_large_pack_loses_no_leak_to_making_only_some_fingerprints(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MAX_QUICK_VIDEOS", 4)
    pack = rw.pack(shapes, tmp_path / "pack", limit=8).select([0, 1, 2, 3, 4, 5, 6, 7, 1])
    pack = pack.with_column("labels", [("a",), ("b",)] * 4 + [("a",)])
    pack = pack.with_column("group", [None, None, "both", "train", None, "val", "both", None, None])
    fingerprints = PackFingerprints(pack)
    assert fingerprints.suspects([0, 1, 2, 3, 4], fingerprints, [5, 6, 7, 8]) == ([1, 2], [6, 8])
    train, val = (pack.select(rows) for rows in np.split(np.arange(9), [5]))
    leaks = prepare(train, val, train_config(), False, Mix()).partition.leaks
    assert (leaks.counted, list(leaks.seen), leaks.known_groups) == ([0, 1, 2], [3], {1: "both"})
