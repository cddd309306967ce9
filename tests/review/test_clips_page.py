"""Clips are labelled in a real browser, by keyboard."""

import json
import re
import shutil

import pytest
from annotated_data import write_lines
from playwright.sync_api import expect
from reviewing import Server, make_class, press, saved, tab, table

import reelwright as rw

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("clips page")]

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def clips(shapes, tmp_path):
    """Forty clips with no labels, whose names begin with their true class."""
    (folder := tmp_path / "clips").mkdir()
    for video in shapes.rglob("*.mp4"):
        shutil.copy(video, folder)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def server(clips, out):
    with Server("review", clips, "--out", out, "--no-pretrained") as running:
        yield running


def labelled(out):
    return {row["path"].removeprefix("clips/"): row["label"] for row in table(out) if row["label"] != "unreviewed"}


def true_class(name):
    return re.search(r"([a-z]+)\d+\.mp4", name)[1]


def shown_names(page):
    cells = page.locator(".cell").evaluate_all(
        "all => all.map(c => [+c.ariaPosInSet, c.querySelector('bdi').innerText])"
    )
    return [name for _, name in sorted(cells)]


def test_the_loop_from_no_labels_to_a_run(browser, server, out):
    classes = ["down", "left", "right", "up"]
    with tab(browser, server) as page:
        for name in classes:
            make_class(page, name)
        server.wait_until_idle()
        press(page, "l")
        expect(page.get_by_role("alert").filter(has_text="needs two classes")).to_be_visible()
        press(page, "w")
        for _ in range(16):
            press(page, str(1 + classes.index(true_class(page.locator(".cursor bdi").inner_text()))))
        press(page, "l")
        expect(page.locator(".score")).to_contain_text("Baseline")
        expect(page.locator(".cautions")).to_contain_text("A model picked 16 of the labelled examples")
        expect(page.locator(".cursor .predicted")).to_be_visible()
        assert len(labelled(out)) == 16, "a prediction is no label"

        page.get_by_label("Label", exact=True).select_option("Not labelled")
        press(page, "Escape", "Control+a", "a")
        saved(page)
        accepted = [row for row in table(out) if row["label_origin"] == "accepted"]
        assert len(accepted) == 24
        assert sum(row["label"] == true_class(row["path"]) for row in accepted) >= 20

        run = out.with_name("labels.review") / "run"
        predicted = [one.label for one in rw.load(run).predict([out.parent / row["path"] for row in accepted])]
        assert sum(row["label"] == label for row, label in zip(accepted, predicted, strict=True)) >= 23
        first_score = f"{json.loads((run / 'run.json').read_text())['metrics']['accuracy']:.2f}"
        expect(page.locator(".score dd").first).to_have_text(first_score)

        page.get_by_role("button", name="Show all").click()
        page.get_by_label("Order", exact=True).select_option("As listed")
        press(page, "Escape", "4", "l")
        expect(page.locator(".score dd").last).to_have_text(first_score)
        expect(page.locator(".cautions")).to_contain_text("accepted predictions")
        press(page, "d")
        assert "down000.mp4" in shown_names(page)[:2]
        with page.context.expect_page() as report:
            page.get_by_role("link", name="Open the report").click()
        expect(report.value.locator("body")).to_contain_text("Confusion matrix")

        page.get_by_role("button", name="Show all").click()
        page.get_by_label("Name", exact=True).fill("left003")
        press(page, "Enter", "m")
        expect(page.get_by_label("Order", exact=True)).to_have_value("similar")
        assert [true_class(name) for name in shown_names(page)[:4]] == ["left"] * 4
    assert rw.open_dataset(out).classes == tuple(classes)


def test_many_at_once_undo_reload_a_second_tab_and_a_kill(browser, server, out):
    with tab(browser, server) as page, tab(browser, server, color_scheme="dark") as other:
        for one in (page, other):
            one.get_by_label("Order", exact=True).select_option("As listed")
            one.locator(".grid").focus()
        expect(other.locator("html")).to_have_attribute("data-theme", "dark")
        make_class(page, "a")
        make_class(page, MARKUP)
        press(page, "Shift+ArrowRight", "Shift+ArrowRight", "1", "2", "ArrowLeft", "Shift+1")
        saved(page)
        expected = {"down000.mp4": "a", "down001.mp4": "a", "down002.mp4": "a", "down003.mp4": f"{MARKUP};a"}
        assert labelled(out) == expected
        press(page, "z", "z", "z", "Shift+z")
        saved(page)
        assert list(labelled(out).values()) == ["a"] * 3

        expect(other.locator("#clip-2 .chip")).to_have_text("a")
        press(other, "2")
        expect(page.locator("#clip-0 .chip")).to_have_text(MARKUP)
        assert page.locator("img[src=x]").count() == 0
        press(page, "z")
        expect(page.locator(".banner")).to_contain_text("down000.mp4 was changed elsewhere")
        assert list(labelled(out).values()) == [MARKUP, "a", "a"]

        out.write_text(out.read_text().replace("down002.mp4,a", "down002.mp4,by hand"))
        expect(page.locator("#clip-2 .chip")).to_have_text("by hand")
        page.reload()
        page.get_by_role("button", name="Rename or remove a", exact=True).click()
        page.keyboard.insert_text("b")
        press(page, "Enter")
        expect(other.locator("#clip-1 .chip")).to_have_text("b")

        page.route("**/api/sync", lambda route: None)
        press(page, "1")
        expect(page.locator(".saved")).to_have_text("Saving…")
        server.kill()
        expect(other.locator(".banner.error")).to_contain_text("The server is gone")
        press(other, "1")
        expect(other.locator("#clip-1 .chip")).to_have_text("b")
    assert list(labelled(out).values()) == [MARKUP, "b", "by hand"]


def test_a_given_model_predicts_and_findings_filter(browser, clips, out, trained):
    shutil.copy(clips / "up000.mp4", clips / "up999.mp4")
    (clips / "broken.mp4").write_text("no video")
    with Server("review", clips, "--out", out, "--model", trained.run, "--no-pretrained") as server:
        server.wait_until_idle()
        with tab(browser, server) as page:
            expect(page.locator(".class .name")).to_have_text(list(trained.classes))
            page.get_by_label("Findings").select_option("unreadable")
            expect(page.locator(".cell")).to_contain_text(["Cannot be read"])
            page.get_by_label("Findings").select_option("duplicate")
            assert shown_names(page) == ["up999.mp4"]
            page.get_by_role("button", name="Show all").click()
            page.get_by_label("Prediction", exact=True).select_option("left")
            page.get_by_label("Least confidence").fill("50")
            found = trained.predict(clips, skip_bad=True)
            sure = {one.path.rpartition("/")[2] for one in found if one.probabilities["left"] >= 0.5}
            assert sure
            assert len(sure ^ set(shown_names(page))) <= 1
    assert labelled(out) == {}


def test_ten_thousand_clips_keep_the_page_small(browser, shapes, tmp_path, out):
    video = next(shapes.rglob("*.mp4"))
    (tmp_path / "many").mkdir()
    for number in range(10_000):
        (tmp_path / "many" / f"{number}.mp4").symlink_to(video)
    data = write_lines(tmp_path / "in.csv", "path,label", *(f"many/{number}.mp4,a" for number in range(10_000)))
    with Server("review", data, "--out", out, "--no-pretrained") as server, tab(browser, server) as page:
        press(page, "End")
        expect(page.locator("#clip-9999 img")).to_be_in_viewport()
        assert page.locator(".cell").count() < 50
        assert page.locator("#clip-9999 img").evaluate("image => image.getAnimations()[0].playState") == "running"
        press(page, "Control+a", "Delete")
        saved(page)
    assert [row["label"] for row in table(out)] == ["unreviewed"] * 10_000
