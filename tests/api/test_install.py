import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from paths import ROOT
from reviewing import Server, table

pytestmark = pytest.mark.slow


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    site, checkout = tmp_path / "site", ROOT
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, checkout], check=True)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "PATH": ""}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert python("-c", "import reelwright; print(reelwright.__file__)").startswith(str(site))
    result = json.loads(python("-m", "reelwright", "demo", "--json"))
    assert result["metrics"]["accuracy"] >= 0.9
    assert "Confusion matrix" in (tmp_path / result["report"]).read_text(encoding="utf-8")

    static = ROOT / "src" / "reelwright" / "review" / "static"
    with Server("demo", "--review", cwd=tmp_path, environment={"PYTHONPATH": str(site), "PATH": ""}) as server:
        for file in filter(Path.is_file, static.rglob("*")):
            assert server.request(f"/{server.token}/{file.relative_to(static).as_posix()}").body == file.read_bytes()
        assert len(server.api("session")["items"]) == 120
    assert {row["label"] for row in table(tmp_path / "runs" / "demo-classify-labels.csv")} == {"unreviewed"}
