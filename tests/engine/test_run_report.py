"""What a run says of itself is what it did."""

import json

import pytest
from small_models import QUICK, Tiny

import reelwright as rw


@pytest.mark.slow
def test_a_head_only_run_reports_the_heads_rate_and_what_it_examined(stand_in_weights, shapes, tmp_path):
    options = {"model": "tsn-resnet18", "freeze_backbone": True, "lr": 0.001, "head_lr": 0.05, "warmup": 0}
    run = rw.train(shapes, tmp_path / "run", steps=3, **options, **QUICK).run
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "at a peak rate of 0.05," in page
    assert "Only the 8 held-out videos were examined, of 40" in page
    first = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
    assert first["lr"] == pytest.approx(0.05)


def test_a_limit_is_for_all_sources_together_and_takes_from_each(shapes):
    data = rw.open_dataset(shapes)
    limited = rw.open_dataset([data[:20], data[20:21], data[21:]], limit=5)
    assert [example.labels[0] for example in limited] == ["down", "left", "right", "right", "up"]


@pytest.mark.slow
def test_a_limit_is_for_a_whole_mix(shapes, tmp_path):
    data = rw.open_dataset(shapes)
    model = rw.train([data[::2], data[1::2]], tmp_path / "run", model=Tiny(), mix="1,1", limit=16, steps=1, **QUICK)
    assert "were examined, of 16," in (model.run / "report.html").read_text(encoding="utf-8")
