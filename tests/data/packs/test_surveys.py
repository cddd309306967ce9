"""A survey knows all that a pack's index knows, and stores no pictures."""

import numpy as np
import pytest
from drawn import write_video

import reelwright as rw
from reelwright.config.data import PackSettings
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.layout import INDEX_SCHEMA
from reelwright.data.packs.surveys import cached_survey


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr("reelwright.data.packs.jobs.map_in_processes", lambda work, jobs, *_: (work(j) for j in jobs))


def test_it_finds_the_faults_and_signatures_that_packing_finds(tmp_path):
    write_video(tmp_path / "good.mp4", frames=20)
    write_video(tmp_path / "black.mp4", frames=20, draw=lambda number, size: np.zeros((*size, 3), np.uint8))
    content = write_video(tmp_path / "cut.mkv", frames=40).read_bytes()
    (tmp_path / "cut.mkv").write_bytes(content[: len(content) // 2])
    data = rw.open_dataset(tmp_path, region=(8, 0, 80, 64))
    survey, pack = (make(data, PackSettings(), skip_bad=True) for make in (cached_survey, cached_pack))
    assert [problem.code for problem in survey.skipped] == [problem.code for problem in pack.skipped] == ["damaged"]
    assert [[warning["code"] for warning in row] for row in survey.column("warnings")] == [["black"], []]
    for name in INDEX_SCHEMA.names:
        if not name.startswith(("key", "shard", "offset", "length", "arrays_", "extradata", "packet_")):
            assert survey.column(name) == pack.column(name), name
    assert sum(survey.column("length")) == 0 < sum(pack.column("length"))
    assert cached_survey(pack, pack.settings, skip_bad=True) is pack
