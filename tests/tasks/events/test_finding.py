"""Training a finder of events and using it, through the public interface."""

import csv
import json
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import made_once
from drawn import write_video
from event_features import LABELS, RATE, feature_recording, write_feature_list
from runs import Crash, record_of
from safetensors.torch import load_file
from tool_exports import AGGREGATED

import reelwright as rw
from reelwright.api.resolving import task_for
from reelwright.data.sources.drawn_events import draw_event_recordings
from reelwright.tasks.events.windows import Windows

ON_FEATURES = {"task": "events", "source_fps": RATE, "batch_size": 4}
CONTRACT = {"frame_accuracy", "f1_at_25", "f1_at_50", "edit", "map", "false_alarms_per_hour"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    def train(folder):
        lists = write_feature_list(folder, range(3)), write_feature_list(folder, [3], "val.csv")
        rw.train(lists[0], folder / "run", val=lists[1], steps=100, **ON_FEATURES)

    return made_once(tmp_path_factory, "events-of-features", train)


def test_half_seconds_five_minutes_overlaps_and_points_are_all_learnt(home, tmp_path, cli):
    record = record_of(home / "run")
    assert record["classes"] == {"names": list(LABELS), "exclusive": ["blink", "sleep"], "points": ["ping"]}
    result = cli("eval", home / "run", write_feature_list(tmp_path, [4, 5]), "--json").json
    assert result["videos"] == 2
    assert result["metrics"].keys() >= CONTRACT
    assert result["metrics"]["f1_at_50"] > 0.9 > 0.5 > result["metrics"]["baseline"]["f1_at_50"]
    found, truth = rw.load(home / "run").predict(tmp_path / "4.npy").events, feature_recording(4)[1]
    for label, slack in {"sleep": 1, "blink": 0.2, "ping": 0.2, "music": 1}.items():
        times = [time for event in found if event.label == label for time in (event.start, event.end)]
        assert times == pytest.approx([time for name, *span in truth if name == label for time in span], abs=slack)


def test_what_predict_writes_is_a_list_that_scores_as_perfect(home, tmp_path, cli):
    np.save(tmp_path / "time-second.npy", feature_recording(6)[0].T)
    np.save(tmp_path / "new.npy", feature_recording(6)[0])
    result = cli("predict", home / "run", tmp_path / "new.npy", "--out", tmp_path / "out", "--json").json
    rows = list(csv.DictReader((tmp_path / "out/events.csv").read_text().splitlines()))
    assert list(rows[0]) == ["path", "label", "start", "end", "confidence"]
    assert sorted((row["label"], float(row["start"])) for row in rows) == sorted(
        (e["label"], e["start"]) for e in result["events"]
    )
    model = rw.load(home / "run")
    assert model.evaluate(tmp_path / "out/events.csv").metrics["f1_at_50"] == 1
    assert [event.start for event in model.timeline(tmp_path / "time-second.npy")] == [
        e["start"] for e in result["events"]
    ]
    assert model.timeline(tmp_path / "new.npy", threshold=1) == []
    assert "sleep" in cli("predict", home / "run", tmp_path / "new.npy").out


def test_trained_recordings_are_scored_only_on_request(home):
    model = rw.load(home / "run")
    with pytest.raises(rw.ReelwrightError, match="--split all"):
        model.evaluate(home / "events.csv")
    assert model.evaluate(home / "events.csv", split="all").trained_on == 3


def test_other_inputs_are_refused_with_their_names(home, video_of_bars, tmp_path):
    np.save(tmp_path / "narrow.npy", np.zeros((50, 7), np.float32))
    with pytest.raises(rw.ReelwrightError, match=r"(?s)narrow\.npy.*7.*bars\.mp4.*features"):
        rw.load(home / "run").predict([tmp_path / "narrow.npy", video_of_bars])
    with pytest.raises(rw.ReelwrightError, match="another rate"):
        rw.load(home / "run").predict(home / "0.npy", source_fps=2 * RATE)


def test_a_list_is_searched_by_recording_also_where_it_has_no_events(home, tmp_path):
    (tmp_path / "l.csv").write_text(f"path,start,end,label\n{home}/0.npy,1,2,a\n{home}/0.npy,5,6,a\n{home}/1.npy,,,\n")
    assert [one.seconds for one in rw.load(home / "run").predict(tmp_path / "l.csv")] == [420, 420]


@pytest.fixture
def video_of_bars(tmp_path):
    write_video(tmp_path / "bars.mp4", frames=20, rate=10)
    return tmp_path / "bars.mp4"


def test_an_export_implies_the_task_unless_an_option_is_for_clips(video_of_bars, tmp_path):
    (tmp_path / "boris.csv").write_text(f"{AGGREGATED}\nday,C:/lab/bars.mp4,2,10,,groom,STATE,0.5,1.2\n")
    assert rw.check(tmp_path / "boris.csv").task == "events"
    data = rw.open_dataset(tmp_path / "boris.csv")
    asked = [{"minutes": 3}, {"frames": 8}, {"model": "c3d"}]
    assert [task_for(data, None, options).name for options in asked] == ["events", "classify", "classify"]


@pytest.mark.slow
def test_one_recording_is_split_by_time_and_a_run_resumes_exactly(tmp_path, monkeypatch):
    data = write_feature_list(tmp_path, [0])
    options = ON_FEATURES | {"steps": 6, "folds": 2, "checkpoint_steps": 2}
    whole = rw.train(data, tmp_path / "whole", **options)
    assert record_of(whole.run)["split"].startswith("by time, with a gap")
    assert whole.metrics["seconds"] == 420
    batch, calls = Windows.batch, iter(range(15))

    def failing(*arguments, **keywords):
        if next(calls, None) is None:
            raise Crash
        return batch(*arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(Windows, "batch", failing)
        with pytest.raises(Crash):
            rw.train(data, tmp_path / "resumed", **options)
    resumed = rw.train(data, tmp_path / "resumed", **options)
    assert all(map(torch.equal, *(load_file(one.run / "model.safetensors").values() for one in (whole, resumed))))
    assert resumed.metrics == whole.metrics
    assert rw.compare(whole.run, resumed.run).to_dict()["metric"] == "f1_at_50"


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """A causal model of drawn videos, with no pretrained encoder."""

    def train(folder):
        data = draw_event_recordings(folder / "train", recordings=4, seconds=36, size=64)
        val = draw_event_recordings(folder / "new", recordings=1, seconds=30, size=64, seed=1)
        rw.train(
            data, folder / "run", val=val, causal=True, pretrained=False, steps=100, batch_size=4, precision="fp32"
        )

    return made_once(tmp_path_factory, "events-of-videos", train)


def spans(events):
    return sorted((event.label, round(event.start, 1), round(event.end, 1)) for event in events)


@pytest.mark.slow
@pytest.mark.xdist_group("events")
def test_a_causal_model_learns_and_its_stream_is_as_late_as_stated(drawn):
    model = rw.load(drawn / "run", precision="fp32")
    assert model.metrics["f1_at_50"] > 0.8
    assert model.delay == 2
    stream, events = model.stream(fps=15), []
    for number, frame in enumerate(rw.open_video(drawn / "new/recording1.mp4"), 1):
        for event in stream.step(frame):
            assert number / 15 - event.end <= model.delay + model.spec.seconds / 2
            events.append(event)
    assert spans(events + stream.finish()) == spans(model.timeline(drawn / "new/recording1.mp4"))


@pytest.mark.slow
@pytest.mark.xdist_group("events")
def test_a_url_is_followed_and_a_damaged_file_gives_what_it_has(drawn, served, ffmpeg, tmp_path, cli):
    video = drawn / "new/recording1.mp4"
    subprocess.run([ffmpeg, "-v", "error", "-i", video, "-c", "copy", served[0] / "live.mkv"], check=True)
    early = [span for span in spans(rw.load(drawn / "run").timeline(video)) if span[2] < 7]
    printed = cli("predict", drawn / "run", f"{served[1]}/live.mkv", "--duration", 10)
    assert "2 s after its end" in printed.err
    assert (
        sorted(e["label"] for e in map(json.loads, printed.out.splitlines()) if e["end"] < 7)
        == [span[0] for span in early]
        != []
    )
    content = (served[0] / "live.mkv").read_bytes()
    (tmp_path / "cut.mkv").write_bytes(content[: len(content) // 2])
    shutil.copy(video, tmp_path / "good.mp4")
    inputs = [tmp_path / name for name in ("cut.mkv", "gone.mp4", "good.mp4")]
    result = cli("predict", drawn / "run", *inputs, "--out", tmp_path / "out", "--json")
    assert (result.status, len(result.json["skipped"])) == (1, 2)
    assert {event["path"] for event in result.json["events"]} == {str(inputs[0]), str(inputs[2])}


@pytest.mark.slow
@pytest.mark.xdist_group("events")
def test_an_export_gives_the_events_of_a_real_video(drawn, tmp_path):
    model = rw.load(drawn / "run", precision="fp32")
    session = onnxruntime.InferenceSession(model.export(tmp_path / "model.onnx"))
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    frames = np.stack(list(rw.open_video(drawn / "new/recording1.mp4")))
    (found,) = session.run(None, {"frames": frames.reshape(1, -1, about["frames"], *about["size"], 3)})[0]
    for event in model.timeline(drawn / "new/recording1.mp4"):
        steps = slice(int(event.start / about["step_seconds"]), int(event.end / about["step_seconds"]) + 1)
        assert found[steps, about["classes"].index(event.label)].max() == pytest.approx(event.peak, abs=0.05)


@pytest.mark.slow
def test_a_stateful_export_of_features_agrees_with_the_whole(home, tmp_path):
    model = rw.load(home / "run")
    session = onnxruntime.InferenceSession(model.export(tmp_path / "step.onnx", stateful=True))
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    (features, events), answers = feature_recording(7), []
    state = np.zeros((1, about["state_size"]), np.float32)
    for row in features[: about["future_steps"] + 100]:
        found, state = session.run(None, {"features": row[None, None, None], "state": state})
        answers.append(found[0, LABELS.index("blink")] > 0.5)
    blinks = [
        int(start * RATE) + step for label, start, _ in events if label == "blink" and start < 25 for step in (0, 1)
    ]
    assert np.flatnonzero(answers[about["future_steps"] :]).tolist() == blinks


@pytest.mark.slow
@pytest.mark.usefixtures("stand_in_weights")
def test_tuning_changes_only_the_last_layers_of_an_encoder(tmp_path):
    data = draw_event_recordings(tmp_path / "train", recordings=1, seconds=8, size=32)
    val = draw_event_recordings(tmp_path / "val", recordings=1, seconds=8, size=32, seed=1)
    options = {"task": "events", "val": val, "encoders": "resnet18", "steps": 2, "batch_size": 1}
    frozen, tuned = (
        rw.train(data, tmp_path / f"{it}", freeze_backbone=it, **options).module.encoders for it in (True, False)
    )
    changed = [name for name, value in tuned.state_dict().items() if not torch.equal(value, frozen.state_dict()[name])]
    assert {name.split(".")[3] for name in changed} == {"layer3", "layer4"}
    assert not any("running" in name for name in changed)
