"""Every text file that a user gives is decoded in one way."""

import codecs

import numpy as np
import pytest
from configs import train_config

import reelwright as rw
from reelwright.config.data import DataConfig
from reelwright.config.settings_file import SettingsFile
from reelwright.runtime.run_record import RunRecord
from reelwright.tasks.as_trained import open_as_in_training


@pytest.mark.parametrize(("page", "label"), [("cp1251", "ходьбы"), ("cp1252", "café"), ("cp932", "走る")])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_code_page_is_never_guessed(tmp_path, page, label, newline):
    (path := tmp_path / "list.csv").write_bytes(newline.join(["path,label", "a.mp4,x", f"b.mp4,{label}"]).encode(page))
    with pytest.raises(rw.ReelwrightError, match=r"list\.csv, line 3: is not UTF-8.*--encoding cp1252"):
        rw.open_dataset(path)
    assert rw.open_dataset(path, encoding=page)[1].labels == (label,)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_outranks_the_option(tmp_path, encoding):
    (tmp_path / "list.csv").write_bytes("\ufeffpath,label\r\na.mp4,ходьбы".encode(encoding))
    assert rw.open_dataset(tmp_path / "list.csv", encoding="cp1252").classes == ("ходьбы",)
    (tmp_path / "run.toml").write_bytes("\ufeffbackground = 'ходьбы'\r\n".encode(encoding))
    assert SettingsFile.read(tmp_path / "run.toml").values == {"background": "ходьбы"}


def test_class_names_and_labels_files_are_decoded_as_lists_are(tmp_path):
    (tmp_path / "trainlist01.txt").write_text("a.mp4 1\nb.mp4 2")
    (tmp_path / "classInd.txt").write_bytes("1 x\n2 café".encode("cp1252"))
    (tmp_path / "y.txt").write_bytes("x\ncafé".encode("cp1252"))
    np.save(tmp_path / "x.npy", np.zeros((2, 4, 8, 8, 3), np.uint8))
    for name, options in {"trainlist01.txt": {}, "x.npy": {"labels": tmp_path / "y.txt"}}.items():
        with pytest.raises(rw.ReelwrightError, match=r"\.txt, line 2: .*--encoding cp1252"):
            rw.open_dataset(tmp_path / name, **options)
        assert rw.open_dataset(tmp_path / name, encoding="cp1252", **options).classes == ("café", "x")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (rb'root = "C:\Users\me"', "line 2: .*backslash.*single quotes"),
        (rb'root = "C:\new\train"', "backslash.*single quotes"),
        (b"pretrained = False", "line 2: .*true and false in lower case"),
        (b"pretrained = no", "line 2: .*true or false"),
        (b"root = None", "line 2: .*Leave the line out"),
        (b"model = tsm", "line 2: .*in quotes"),
        ("model = \u201ctsm\u201d".encode(), "line 2: .*curly"),
        (b"lr = 0,01", "line 2: .*decimal point"),
        (b"steps: 5", "line 2: .*Write = between"),
        (b"seed = 2", "line 2: .*each name once"),
        (b"background = 'caf\xe9'", "line 2: is not UTF-8 text. Save it as UTF-8"),
    ],
)
@pytest.mark.parametrize("ending", [b"", b"\r\nlimit = 3\r\n"])
def test_a_mistyped_settings_file_is_told_its_mistake(tmp_path, line, cause, ending):
    (tmp_path / "run.toml").write_bytes(codecs.BOM_UTF8 + b"seed = 1\r\n" + line + ending)
    with pytest.raises(rw.ReelwrightError, match=cause):
        train_config(tmp_path / "run.toml")


def test_the_code_page_of_a_training_list_is_not_tried_on_another(tmp_path):
    (tmp_path / "list.csv").write_bytes("path,label\na.mp4,шаги".encode("cp1251"))
    with pytest.raises(rw.ReelwrightError, match="line 2: is not UTF-8"):
        open_as_in_training(
            tmp_path / "list.csv", DataConfig(), RunRecord.model_construct(settings={"encoding": "cp1252"})
        )


def test_stored_labels_that_are_not_utf_8_stay_apart():
    labels = np.array(["шаги".encode("cp1251"), "удар".encode("cp1251")])
    assert len(rw.open_dataset(np.zeros((2, 4, 8, 8, 3), np.uint8), labels=labels).classes) == 2
