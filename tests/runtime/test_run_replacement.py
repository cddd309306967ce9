"""Training into a folder that holds a model, or files of the user's own."""

import os
import shutil
import signal
from functools import partial

import pytest
import torch
from commands import on_linux
from small_models import QUICK, Tiny
from torch.nn.functional import cross_entropy

import reelwright as rw


class Troubled:
    """A loss that meets its trouble at the third step."""

    def __init__(self, trouble=None):
        self.trouble, self.steps = trouble, 0

    def __call__(self, logits, labels):
        self.steps += logits.requires_grad
        return cross_entropy(logits, labels) * ((self.trouble and self.steps == 3 and self.trouble()) or 1)


def train(shapes, run, trouble=None, **options):
    return rw.train(shapes, run, model=Tiny(), loss=Troubled(trouble), **QUICK | {"steps": 5} | options)


def contents(run):
    return {path.name: path.read_bytes() for path in run.iterdir() if path.is_file()}


def weights_in(run):
    return torch.cat([value.flatten() for value in rw.load(run, module=Tiny()).module.state_dict().values()])


@pytest.fixture(scope="module")
def first(shapes, tmp_path_factory):
    return train(shapes, tmp_path_factory.mktemp("first"), steps=2, keep_checkpoints=1).run


@pytest.fixture
def run(first, tmp_path):
    return shutil.copytree(first, tmp_path / "run")


@on_linux
def test_the_old_model_stays_until_the_new_one_is_complete(shapes, run):
    (run / "checkpoints").mkdir()
    mine = [run / "checkpoints" / "best.pt", run / "checkpoints" / "model.safetensors", run / "holiday.mp4.partial"]
    for path in mine:
        path.write_text("mine")
    before, old = contents(run), weights_in(run)
    assert any(run.glob("step-*"))
    with pytest.raises(rw.ReelwrightError, match="finite"):
        train(shapes, run, lambda: torch.nan, overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        train(shapes, run, partial(signal.raise_signal, signal.SIGTERM), overwrite=True)
    with pytest.raises(rw.ReelwrightError, match=r"a model, and an unfinished run with other settings \(--steps\)"):
        train(shapes, run, steps=6)
    assert contents(run) == before
    assert torch.equal(weights_in(run), old)

    train(shapes, run)  # it resumes
    assert not torch.equal(weights_in(run), old)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert set(os.listdir(run)) == {"checkpoints", *(name for name in before if not name.startswith("step-"))}
    with pytest.raises(rw.ReelwrightError, match="a finished run"):
        train(shapes, run)


def test_a_stop_while_the_new_model_moves_in_leaves_it_whole(shapes, run, monkeypatch):
    def stopping(source, target, copy=shutil.copyfile):
        if source.name == "report.html":
            raise KeyboardInterrupt
        copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", stopping)
        with pytest.raises(KeyboardInterrupt):
            train(shapes, run, overwrite=True)
    new = weights_in(run)
    assert "5 steps" in rw.load(run, module=Tiny())._repr_html_()
    with pytest.raises(rw.ReelwrightError, match="finite"):
        train(shapes, run, lambda: torch.nan, overwrite=True)
    assert torch.equal(weights_in(run), new)
    assert "5 steps" in (run / "report.html").read_text()


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_with_only_a_half_finished_download_is_not_empty(shapes, tmp_path, overwrite):
    (tmp_path / "holiday.mp4.partial").write_text("mine")
    with pytest.raises(rw.ReelwrightError, match="is not a run"):
        train(shapes, tmp_path, overwrite=overwrite)
    assert contents(tmp_path) == {"holiday.mp4.partial": b"mine"}


def test_a_run_does_not_replace_its_own_data_or_settings(shapes, run):
    before = contents(run)
    for data, config in ((run / "predictions.csv", None), (shapes, run / "settings.toml")):
        with pytest.raises(ValueError, match="is an input"):
            train(data, run, config=config, overwrite=True)
    assert contents(run) == before


def test_resuming_spares_what_the_user_put_in_the_folder(shapes, tmp_path):
    with pytest.raises(rw.ReelwrightError, match="finite"):
        train(shapes, tmp_path, lambda: torch.nan)
    (tmp_path / "predictions.csv").write_text("mine")
    (tmp_path / "settings.toml").write_text("# mine")
    with pytest.raises(rw.ReelwrightError, match=r"predictions\.csv: was not written by this run"):
        train(shapes, tmp_path)
    (tmp_path / "predictions.csv").rename(tmp_path / "mine.csv")
    train(shapes, tmp_path)
    assert (tmp_path / "settings.toml").read_text() == "# mine"
