"""An earlier run's settings, taken up again."""

import json
import shutil
from functools import partial

import pytest
from configs import train_config
from paths import TESTS
from small_models import Tiny

import reelwright as rw
from reelwright.api.training import changed_settings
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks import get_task

EARLIER = TESTS / "formats" / "run-v1"


def test_a_file_of_format_1_names_no_official_split():
    assert "official_split = 1" in (EARLIER / "settings.toml").read_text()
    assert train_config(EARLIER / "settings.toml").official_split is None


def test_what_a_file_says_of_other_data_is_dropped_and_a_typed_flag_is_not(shapes, tmp_path, capsys):
    unused = 'root = "videos"\nkeys = "video=pixels"\n'
    (config := tmp_path / "settings.toml").write_text((EARLIER / "settings.toml").read_text() + unused)
    options = {"model": Tiny(), "config": config, "steps": 1, "limit": 20}
    with pytest.raises(ValueError, match="--root does not apply"):
        rw.train(shapes, tmp_path / "run", root=tmp_path, **options)
    rw.train(shapes, tmp_path / "run", **options)
    assert "no use for these settings of --config: --root, --keys." in " ".join(capsys.readouterr().err.split())
    assert "root" not in (tmp_path / "run" / "settings.toml").read_text()


def test_an_unfinished_run_of_format_1_resumes_with_the_same_flags_only(tmp_path):
    run = RunFolder(shutil.copytree(EARLIER, tmp_path / "run"))
    run.record_file.write_text(json.dumps(json.loads(run.record_file.read_text()) | {"finished": False}))

    def settings(**flags):
        return partial(changed_settings, get_task("classify"), train_config(run.settings, **flags))

    run.refuse_unless_free(settings(), overwrite=False)
    run.refuse_unless_free(settings(official_split=1), overwrite=False)
    with pytest.raises(rw.ReelwrightError, match=r"other settings \(--segments\)"):
        run.refuse_unless_free(settings(segments=True), overwrite=False)
