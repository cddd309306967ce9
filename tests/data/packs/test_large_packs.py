"""What changes when a pack is very large. benchmarks/million.py measures one."""

import re
import sys
from pathlib import Path

import pytest
import torch
from configs import train_config

import reelwright as rw
from reelwright.data.checks import survey
from reelwright.data.loader.mixing import Mix
from reelwright.data.packs import mapped_index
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
