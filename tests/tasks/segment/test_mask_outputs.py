"""What `predict` writes beside the masks, parts of videos, and tracking backwards. The network follows colours."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from colour_segmenter import ByColour, save_mask, squares
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from scipy import ndimage

import reelwright as rw
from reelwright.media.indexed_decoder import IndexedDecoder
from reelwright.media.palettes import colours
from reelwright.media.writing import write_mp4
from reelwright.tasks.segment.outputs.coco import compressed_counts
from reelwright.tasks.segment.outputs.regions import find_regions

SAM = "sam2.1-tiny"
FRAMES, IDS = squares(12)


@pytest.fixture(autouse=True)
def network(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: made)
    return (made := ByColour())


@pytest.fixture
def clip():
    write_mp4(Path("clip.mp4"), FRAMES, 10)
    return "clip.mp4"


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def listing(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (37, 53), (300, 400)])
def test_regions_and_their_runs_agree_with_scipy_and_pycocotools(shape):
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    full = np.full(shape, 255, np.uint8)
    for ids in (noise[:40, :60], noise // 128, full, full * 0, full * (noise == noise[-1, -1]), np.triu(full)):
        regions = find_regions(ids)
        assert [region.id for region in regions] == np.unique(ids[ids > 0]).tolist()
        for region in regions:
            theirs = coco_masks.encode(np.asfortranarray(ids == region.id))
            assert compressed_counts(region.runs, ids.size) == theirs["counts"].decode()
            assert (list(region.box), region.area) == (coco_masks.toBbox(theirs).tolist(), coco_masks.area(theirs))
            assert region.centre[::-1] == pytest.approx(ndimage.center_of_mass(ids == region.id))


def test_an_object_that_is_away_has_no_row_and_a_gap_in_its_path():
    frames, ids = squares(12, since={1: 0, 3: 0})
    frames[4:8][ids[4:8] == 3] = 110
    found = rw.load(SAM).predict(frames, mask=ids[0], out="out", source_fps=4, overlay=False)
    assert found.tracks.read_text().splitlines()[:4] == [
        "frame,time,id,x,y,width,height,centre_x,centre_y,area",
        "0,0.000000,1,2,2,10,10,6.500,6.500,100",
        "0,0.000000,3,2,16,10,10,6.500,20.500,100",
        "1,0.250000,1,4,2,10,10,8.500,6.500,100",
    ]
    assert [int(row["frame"]) for row in rows_of(found.tracks) if row["id"] == "3"] == [0, 1, 2, 3, 8, 9, 10, 11]
    picture = np.asarray(Image.open(found.paths)).astype(int)
    scale = picture.shape[1] // 64

    def is_drawn(number, y, frame):
        return np.abs(picture[y * scale, int((7 + 2 * frame) * scale)] - colours(None)[number]).max() < 20

    assert [is_drawn(1, 7, frame) for frame in (2.5, 3.5, 5.5, 7.5, 8.5)] == [True] * 5
    assert [is_drawn(3, 21, frame) for frame in (2.5, 3.5, 5.5, 7.5, 8.5)] == [True, False, False, False, True]
    legend = picture[48 * scale :]
    assert (np.abs(legend - colours(None)[1]).max(2) < 10).sum() > 30


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # it is pycocotools' own
def test_pycocotools_reads_the_masks_of_a_part(clip):
    found = rw.load(SAM).predict(clip, mask=IDS[3], start=0.3, end=0.8, out="out", coco=True, overlay=False)
    coco = COCO(found.coco)
    assert [(video["file_name"], video["length"]) for video in coco.dataset["videos"]] == [("clip.mp4", 12)]
    assert [(image["frame_id"], image["file_name"]) for image in coco.imgs.values()] == [
        (number, f"0000{number}.jpg") for number in range(3, 8)
    ]
    for one, row in zip(coco.anns.values(), rows_of(found.tracks), strict=True):
        frame = coco.imgs[one["image_id"]]["frame_id"]
        assert (coco.annToMask(one) == (found.masks[frame - found.first_frame] == one["track_id"])).all()
        assert one["bbox"] == coco_masks.toBbox(one["segmentation"]).tolist()
        assert one["area"] == coco_masks.area(one["segmentation"])
        keys = "frame", "id", "x", "y", "width", "height", "area"
        assert [int(row[key]) for key in keys] == [frame, one["track_id"], *one["bbox"], one["area"]]
        assert float(row["time"]) == frame / 10
    assert len(coco.anns) == 10


def test_frames_in_files_keep_their_names_and_have_no_time(cli):
    for number, frame in enumerate(FRAMES[:2]):
        Path("frames").mkdir(exist_ok=True)
        Image.fromarray(frame).save(f"frames/f{number + 7}.png")
    found = rw.load(SAM).predict("frames", mask=IDS[0], out="out", coco=True, overlay=False)
    assert [image["file_name"] for image in json.loads(found.coco.read_text())["images"]] == ["f7.png", "f8.png"]
    assert {row["time"] for row in rows_of(found.tracks)} == {"NaN"}
    assert "Give --source-fps" in cli("predict", SAM, "frames", "--click", "5,5", "--end", 1, "--out", "out").err


def test_each_object_is_tracked_back_from_its_own_first_prompt(network, monkeypatch):
    monkeypatch.setattr("reelwright.tasks.segment.part._BLOCK_FRAMES", 4)
    frames, ids = squares(9, since={1: 0, 3: 0, 7: 2})
    prompts = {"mask": {3: ids[3] * (ids[3] == 1), 6: ids[6] * (ids[6] != 3)}, "click": {0: {3: (5, 20)}}}
    assert (rw.load(SAM).predict(frames, **prompts).masks == ids).all()
    back, forwards = network.prompted[:7], network.prompted[7:]
    assert back == [[7], [], [], [1], [], [], []]  # the correction of object 1 counts only forwards
    assert forwards == [[3], [], [], [1], [], [], [1, 7], [], []]
    alone = rw.load(SAM).predict(frames, **prompts, backwards=False).masks
    assert [np.flatnonzero((alone == number).any((1, 2)))[0] for number in (1, 3, 7)] == [3, 0, 6]


def test_going_backwards_never_takes_pixels_from_a_given_mask():
    whole = (IDS[0] > 0).astype(np.uint8)
    found = rw.load(SAM).predict(FRAMES[:4], mask={0: whole, 3: IDS[3] * (IDS[3] == 7)})
    assert (found.masks[0] == whole).all()


def test_a_part_counts_frames_from_the_videos_start(clip, cli):
    save_mask(Path("masks/00001.png"), IDS[1])
    save_mask(Path("masks/00007.png"), IDS[7] * (IDS[7] == 7))
    part = "--start", 0.45, "--end", 0.9, "--out", "out", "--no-overlay", "--json"
    (found,) = cli("predict", SAM, clip, "--click", "16,6", "--mask", "masks", *part).json["predictions"]
    assert (found["first_frame"], found["frames"], found["objects"]) == (5, 4, [1, 7])
    assert listing("out") == ["00005.png", "00006.png", "00007.png", "00008.png", "paths.jpg", "tracks.csv"]
    rows = rows_of("out/tracks.csv")
    assert [(row["frame"], row["id"]) for row in rows] == [(frame, id_) for frame in "5678" for id_ in "17"]
    assert [float(row["centre_x"]) for row in rows[1::2]] == pytest.approx([16.5, 18.5, 20.5, 22.5], abs=0.3)


def test_true_masks_start_within_the_part_and_go_only_forwards(clip, network):
    for number, ids in {0: IDS[0], 4: IDS[4] * (IDS[4] == 1), 6: IDS[6]}.items():
        save_mask(Path(f"clip/{number:05}.png"), ids)
    found = rw.load(SAM).predict(clip, start=0.3, end=0.8)
    assert network.prompted == [[], [1], [], [7], []]
    assert [ids.max() for ids in found.masks] == [0, 1, 1, 7, 7]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--click 5,5 --start 1 --end 0.5", "not after the start at 1"),
        ("--click 5,5 --start -1", "a time in seconds"),
        ("--click 5,5 --start 1.2", "its last is at 1.100 s"),
        ("--click 5,5 --start 0.51 --end 0.59", "has no frame from 0.51 s to 0.59 s"),
        ("--click 2:5,5 --start 0.5", "frame 2, and only the frames 5 to 11"),
        ("--mask masks/00000.png --start 0.5", "frame 0, and only the frames 5 to 11"),
        ("--mask masks --start 0.5", "no mask for the frames 5 to 11"),
    ],
)
def test_a_bad_part_is_refused_before_any_work(clip, cli, network, arguments, words):
    save_mask(Path("masks/00000.png"), IDS[0])
    result = cli("predict", SAM, clip, *arguments.split(), "--out", "out")
    assert (bool(result.status), network.prompted, Path("out").exists()) == (True, [], False)
    assert words in result.err


def test_only_the_part_is_decoded_and_going_back_does_not_seek_for_each_frame(monkeypatch):
    write_mp4(Path("long.mp4"), (FRAMES[number % 12] for number in range(1500)), 10)  # a keyframe at least every 250
    decoded = []
    decode = IndexedDecoder._decode
    monkeypatch.setattr(IndexedDecoder, "_decode", lambda *given: decoded.append(1) or decode(*given))
    found = rw.load(SAM).predict("long.mp4", mask={1239: IDS[3]}, start=120, end=124)
    assert (found.masks == IDS[np.arange(40) % 12]).mean() > 0.99
    assert 80 <= len(decoded) <= 2 * (250 + 40)


def test_a_rerun_removes_its_own_stale_files_and_keeps_the_users(clip, cli):
    def predict(*more):
        return cli("predict", SAM, clip, "--click", "5,5", "--out", "out", *more)

    assert predict("--coco", "--cutout", "--end", 0.3).status == 0
    assert listing("out")[3:] == ["coco.json", "cutout.mov", "overlay.mp4", "paths.jpg", "tracks.csv"]
    Path("out/coco.json").write_text("mine")
    assert "coco.json: is there already" in predict("--coco").err
    assert predict("--start", 0.1, "--end", 0.2, "--no-overlay").status == 0
    assert listing("out") == ["00001.png", "coco.json", "paths.jpg", "tracks.csv"]
    assert cli("predict", SAM, clip, "--mask", "out", "--end", 0.2, "--out", "again").status == 0
    Path("out/tracks.csv").write_text("mine")
    assert "tracks.csv: is there already" in predict().err
    assert Path("out/tracks.csv").read_text() == Path("out/coco.json").read_text() == "mine"
    with pytest.raises(rw.ReelwrightError, match="leave out --coco"):
        rw.load(SAM).predict(clip, click=(5, 5), coco=True)
