"""Events are marked in a real browser, on a video that browsers cannot decode."""

import io

import numpy as np
import pytest
from annotated_data import annotated, write_lines
from drawn import number_of, write_video
from PIL import Image
from playwright.sync_api import expect
from reviewing import Server, make_class, press, saved, tab, table

import reelwright as rw
from reelwright.data.sources.drawn_events import draw_event_recordings

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("recordings page")]

GUTTER = 92
LABELS_Y = 50


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Ten frames a second for ten seconds, in MPEG-2."""
    folder = tmp_path_factory.mktemp("recording")
    write_video(folder / "day.ts", frames=100, codec="mpeg2video", rate=10, options={"g": "12", "bf": "2", "b": "1M"})
    write_lines(folder / "in.csv", "path,subject", "day.ts,m1", "missing.mp4,m2")
    return folder


@pytest.fixture(scope="module")
def server(home):
    flags = "--task", "events", "--no-pretrained"
    with Server("review", home / "in.csv", "--out", home / "labels.csv", *flags) as running:
        yield running


def shown_frame(page, number):
    """Returns the number in the picture itself, once the page claims to show this frame."""
    canvas = page.locator(f".picture canvas[data-frame='{number}']")
    return number_of(np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB")))


def drag(page, start, end):
    box = page.locator(".timeline").bounding_box()
    first, last = (box["x"] + GUTTER + seconds / 10 * (box["width"] - GUTTER) for seconds in (start, end))
    page.mouse.move(first, box["y"] + LABELS_Y)
    page.mouse.down()
    page.mouse.move(last, box["y"] + LABELS_Y, steps=3)
    page.mouse.up()


def test_steps_and_playing_show_exact_frames(browser, server):
    with tab(browser, server) as page:
        assert shown_frame(page, 0) == 0
        press(page, *["Shift+ArrowRight"] * 3, "ArrowRight")
        assert shown_frame(page, 31) == 31
        press(page, "ArrowLeft", "ArrowLeft")
        assert shown_frame(page, 29) == 29
        expect(page.get_by_label("Time", exact=True)).to_contain_text("0:02.900")
        press(page, "k", "k", "k", "Space")
        assert shown_frame(page, 99) == 99
        press(page, "PageDown")
        expect(page.locator(".screen-status")).to_contain_text("missing.mp4")


def test_intervals_are_edited_and_only_reviewed_time_is_background(browser, server, home):
    def rows():
        saved(page)
        found = [row for row in table(home / "labels.csv") if row["path"] == "day.ts"]
        assert {row["subject"] for row in found} == {"m1"}
        return [f"{row['start']}-{row['end']} {row['label']}" for row in found]

    with tab(browser, server) as page:
        shown_frame(page, 0)
        make_class(page, "walk")
        make_class(page, "run")
        press(page, "Shift+ArrowRight", "1", "Shift+ArrowRight", "ArrowLeft", "1")
        assert rows() == ["0-1 unreviewed", "1-2 walk", "2- unreviewed"]
        drag(page, 5, 8)
        press(page, "2")
        drag(page, 7.99, 7)
        assert rows()[-2:] == ["5-7 run", "7- unreviewed"], "freed time beside unreviewed time is unreviewed"
        drag(page, 6, 7.5)
        assert rows()[2:] == ["2-6.5 unreviewed", "6.5-8.5 run", "8.5- unreviewed"]
        press(page, "Shift+ArrowRight", "s", "1")
        assert rows()[3:5] == ["6.5-7.5 run", "7.5-8.5 walk"]
        press(page, "Home", "i", *["Shift+ArrowRight"] * 3, "ArrowLeft", "o", "r", "Home", "ArrowDown", "Delete")
        press(page, *["Shift+ArrowRight"] * 3, "Shift+1")
        expected = ["3-3.5 unreviewed", "4-4 walk", "4.5-6.5 unreviewed", "6.5-7.5 run", "7.5-8.5 walk"]
        assert rows() == [*expected, "8.5- unreviewed"]
        press(page, "z", "z")
        assert rows()[:2] == ["1-2 walk", "3-6.5 unreviewed"]
    (recording,) = annotated(home / "labels.csv", skip_bad=True).items
    assert recording.reviewed((0, 10)) == [(0, 3), (6.5, 8.5)]
    assert list(recording.events) == [("walk", 1, 2), ("run", 6.5, 7.5), ("walk", 7.5, 8.5)]


def test_a_models_table_is_proposed_and_a_key_acts_only_on_what_is_in_view(browser, home, tmp_path):
    rows = [f"{home / 'day.ts'},{label},{start},{start + 1},0.9" for label, start in (("a", 1), ("b", 3), ("a", 5))]
    data = write_lines(tmp_path / "events.csv", "path,label,start,end,confidence", *rows)
    out = tmp_path / "labels.csv"
    with Server("review", data, "--out", out, "--no-pretrained") as server, tab(browser, server) as page:
        assert {row["label"] for row in table(out)} == {"unreviewed"}
        shown_frame(page, 0)
        press(page, ".", "a")
        saved(page)  # The accepted class gets its key when it is saved.
        press(page, "Space", "End", "Shift+ArrowLeft", "1", "ArrowRight", "1")
        saved(page)
    (recording,) = annotated(out).items
    assert list(recording.events) == [("a", 1, 2), ("a", 8.9, 9.1)]
    assert recording.reviewed((0, 10)) == [(1, 2), (8.9, 9.1)]


RANDOM_EDITS = """async () => {
  const { Intervals, isEvent } = await import(new URL("recordings/intervals.js", document.baseURI));
  let seed = 1;
  const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
  const span = () => { const start = below(29); return { start, end: start + 1 + below(Math.min(8, 30 - start)) }; };
  const steps = [];
  for (let run = 0; run < 60; run++) {
    const blank = { start: 0, end: null, labels: ["unreviewed"], origin: "", picked_by: "", masks: "", cells: {} };
    let now = new Intervals([blank], 30, {});
    for (let step = 0; step < 25; step++) {
      const kind = ["review", "unreview", "mark", "move", "delete"][below(5)];
      const [where, old] = [span(), now.events[below(3)]];
      const before = now;
      if (kind === "review" || kind === "unreview") now = now[kind](where);
      else if (kind === "mark") now = now.replace(null, now.newRow(where, "a", "person"));
      else if (old) now = kind === "move" ? now.replace(old, { ...old, ...where }) : now.replace(old);
      const plain = (one) => ({ gaps: one.unreviewed, events: one.rows.filter(isEvent), rows: one.rows.length });
      steps.push({ kind, where, old, before: plain(before), after: plain(now) });
    }
  }
  return steps;
}"""


def test_no_edit_makes_background_of_time_that_nobody_reviewed(browser, server):
    def seconds(spans):
        return {second for span in spans for second in range(span["start"], span["end"])}

    with tab(browser, server) as page:
        steps = page.evaluate(RANDOM_EDITS)
    for step in steps:
        before, after, where = step["before"], step["after"], seconds([step["where"]])
        assert after["rows"]
        assert not seconds(after["gaps"]) & seconds(after["events"]), step
        assert sum(gap["end"] - gap["start"] for gap in after["gaps"]) == len(seconds(after["gaps"])), step
        if step["kind"] in ("review", "mark"):
            assert seconds(after["gaps"]) == seconds(before["gaps"]) - where, step
        elif step["kind"] == "unreview":
            assert seconds(after["gaps"]) == seconds(before["gaps"]) | (where - seconds(after["events"])), step
        else:
            assert seconds(before["gaps"]) - seconds(after["events"]) <= seconds(after["gaps"]), step
        change = {"mark": 1, "delete": -bool(step["old"])}.get(step["kind"], 0)
        assert len(after["events"]) == len(before["events"]) + change


def test_learning_proposes_events_that_count_only_once_accepted(browser, tmp_path):
    truth = table(draw_event_recordings(tmp_path, recordings=4, seconds=20, size=48))
    hidden = [row for row in truth if row["path"] == "recording4.mp4"]
    lines = [",".join([*row.values(), "val" if "3" in row["path"] else ""]) for row in truth if row not in hidden]
    data = write_lines(tmp_path / "in.csv", "path,label,start,end,split", "recording4.mp4,unreviewed", *lines)
    out = tmp_path / "labels.csv"

    def answers():
        saved(page)
        return [row for row in table(out) if row["path"] == "recording4.mp4" and row["label"] != "unreviewed"]

    with Server("review", data, "--out", out, "--no-pretrained", "--steps", 61) as server, tab(browser, server) as page:
        press(page, "l")
        expect(page.get_by_role("button", name="Go through")).to_be_visible()
        assert page.locator(".score").count() == 0, "the first fit comes before the run"
        expect(page.locator(".score")).to_contain_text("F1 at 0.50")
        server.wait_until_idle()
        press(page, "w")
        expect(page.get_by_text("Mark every event in this stretch")).to_be_visible()
        press(page, "1")
        assert answers() == []
        page.reload()
        page.get_by_role("button", name="Go through").click()
        press(page, "x", "a", "a", "a")
        rejected, *accepted = sorted(answers(), key=lambda row: row["event_origin"], reverse=True)
    assert (rejected["label"], rejected["event_origin"][:9]) == ("background", "rejected:")
    assert [(row["event_origin"], row["picked_by"]) for row in accepted] == [("accepted", "model")] * 3

    def is_true(row):
        near = (one for one in hidden if one["label"] == row["label"])
        return any(
            float(one["start"]) - 0.5 < float(row["end"]) and float(row["start"]) < float(one["end"]) + 0.5
            for one in near
        )

    assert sum(map(is_true, accepted)) >= 2
    model = rw.load(tmp_path / "labels.review" / "run")
    assert (model.task.name, model.metrics["recordings"]) == ("events", 1)
    assert model.metrics["f1_at_25"] > model.metrics["baseline"]["f1_at_25"]
