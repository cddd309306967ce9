"""Objects are boxed, corrected, tracked and saved in a real browser, with SAM 2.1's own weights."""

import numpy as np
import pytest
from drawn import write_video
from PIL import Image
from playwright.sync_api import expect
from reviewing import Server, press, saved, tab, table

import reelwright as rw
from reelwright.api.resolving import task_for

pytestmark = pytest.mark.slow

SIZE = (120, 160)
FRAMES = 8


def true_ids(number):
    ids = np.zeros(SIZE, np.uint8)
    ids[20:50, 15 + 4 * number : 55 + 4 * number] = 1
    ys, xs = np.indices(SIZE)
    ids[np.hypot(xs - 110 + 3 * number, ys - 88) < 18] = 2
    return ids


def draw(number, _):
    return np.array([(120, 120, 120), (230, 60, 40), (40, 70, 220)], np.uint8)[true_ids(number)]


def iou(found, truth):
    return (found & truth).sum() / (found | truth).sum()


def test_a_box_and_a_click_become_saved_masks_and_tracks(browser, tmp_path):
    write_video(tmp_path / "videos" / "two.mp4", frames=FRAMES, size=SIZE, draw=draw)
    write_video(tmp_path / "videos" / "unmasked.mp4")
    out = tmp_path / "videos" / "labels.csv"
    arguments = "review", tmp_path / "videos", "--out", out, "--model", "track"

    def at(x, y):
        box = page.locator(".prompts").bounding_box()
        return box["x"] + (x + 0.5) / SIZE[1] * box["width"], box["y"] + (y + 0.5) / SIZE[0] * box["height"]

    def track_and_save():
        earlier = table(out)[0]["masks"]
        press(page, "t")
        expect(page.get_by_role("button", name="Accept and save")).to_be_enabled()
        assert table(out)[0]["masks"] == earlier, "a draft is no label"
        press(page, "Control+s")
        expect(page.get_by_role("button", name="Accept and save")).to_be_disabled()
        folder = out.parent / table(out)[0]["masks"]
        return folder, np.stack([np.asarray(Image.open(file)) for file in sorted(folder.glob("*.png"))])

    with Server(*arguments) as server, tab(browser, server) as page:
        page.locator(".picture canvas[data-frame]").wait_for()
        page.mouse.move(*at(14, 19))
        page.mouse.down()
        page.mouse.move(*at(55, 50), steps=3)
        page.mouse.up()
        saved(page)
        assert table(out)[0]["prompts"] == "0:1=14,19,42,32"
        first_folder, masks = track_and_save()
        assert min(iou(masks[number] == 1, true_ids(number) == 1) for number in range(FRAMES)) > 0.85

        press(page, "n", *["ArrowRight"] * 4, "i", "End", "o", "ArrowUp", *["ArrowRight"] * 4)
        press(page, *["d"] * 4, *["s"] * 7, "Enter", *["a"] * 15, "Shift+Enter")
        folder, masks = track_and_save()
        assert table(out)[0]["prompts"].split()[1:] == ["4:2=96,88", "4:2=36,88,off"]
        assert min(iou(masks[number] == 2, true_ids(number) == 2) for number in range(4, FRAMES)) > 0.8
        assert not (masks[:4] == 2).any(), "only the selected part is tracked"
        assert min(iou(masks[number] == 1, true_ids(number) == 1) for number in range(FRAMES)) > 0.85
        areas = {(int(row["frame"]), int(row["id"])): int(row["area"]) for row in table(folder / "tracks.csv")}
        assert areas == {(n, id_): (masks[n] == id_).sum() for n in range(FRAMES) for id_ in np.unique(masks[n])[1:]}
        press(page, "z")
        saved(page)
        assert out.parent / table(out)[0]["masks"] == first_folder

    data = rw.open_dataset(out)
    assert (task_for(data, None, {}).name, data.column("id"), len(data[0].masks)) == ("segment", ["two.mp4"], FRAMES)
    with Server(*arguments) as server:
        assert [item["name"] for item in server.api("session")["items"]] == ["two.mp4", "unmasked.mp4"]
