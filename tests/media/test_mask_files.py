"""Mask images: their ids, their faults, and the frames that they belong to."""

import io
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from masked_videos import OWN_COLOURS, SIZE, save, save_masks, squares
from PIL import Image, ImageFilter
from record_files import encoded

from reelwright.io.errors import VideoError
from reelwright.media.image_masks import UNDECIDED, ImageMasks
from reelwright.media.mask_files import open_mask_files, pair_masks, write_mask
from reelwright.media.mask_values import MaskImage
from reelwright.media.palettes import colours

ONE, THREE = squares(3), squares(3, (1, 2, 3))


def opened(folder, *images, palette=None, suffix="png", **options):
    files = {n: save(folder / f"{n}.{suffix}", values, palette) for n, values in enumerate(images)}
    return open_mask_files(files, **options)


def painted(ids, *rgb):
    return np.array(rgb, np.uint8)[ids]


def blurred(mask):
    return np.asarray(Image.fromarray(mask).filter(ImageFilter.GaussianBlur(1)))


def codes(masks):
    return [problem.code for problem in masks.warnings]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (squares(3, (2, 7, 200)), squares(3, (2, 7, 200))),
        (ONE * 255, ONE * 255),
        (THREE * 85, THREE * 85),
        (ONE > 0, ONE * 255),
        (THREE.astype(np.uint16), THREE),
        (ONE.astype(np.uint16) * 65535, ONE * 255),
        (np.dstack([THREE] * 3), THREE),
        (painted(THREE, (0, 0, 0), (0, 0, 128), (128, 0, 0), (191, 0, 0)), squares(3, (4, 1, 9))),
        (painted(ONE, (9, 9, 200, 0), (0, 128, 0, 255)), ONE * 2),
        (painted(ONE, (0, 0, 0, 0), (0, 0, 0, 255)), ONE * 255),
    ],
    ids="gaps binary levels 1-bit 16-bit 16-bit-binary grey-as-rgb davis-colours rgba alpha-only".split(),
)
def test_every_kind_of_image_gives_its_ids(tmp_path, stored, expected):
    masks = pickle.loads(pickle.dumps(opened(tmp_path, stored)))
    assert masks.read(0).dtype == np.int16
    assert np.array_equal(masks.read(0), expected)
    assert (masks.size, masks.first_seen) == (SIZE, dict.fromkeys(np.unique(expected)[1:].tolist(), 0))


def test_a_palette_gives_indices_and_keeps_its_colours(tmp_path):
    masks = opened(tmp_path, squares(0, (5,)), squares(1, ()), squares(2, (5, 40)), palette=OWN_COLOURS)
    assert (masks.first_seen, masks.palette, masks.warnings) == ({5: 0, 40: 2}, OWN_COLOURS, ())
    assert not masks.read(1).any()


def test_colours_have_one_table_for_the_video(tmp_path):
    tints = (0, 0, 0), (250, 10, 10), (255, 255, 255), (10, 10, 250)
    truth = [squares(0, (0, 2)), squares(1, (1, 2)), squares(2, (0, 0, 3))]
    masks = opened(tmp_path, *(painted(ids, *tints) for ids in truth))
    assert masks.first_seen == {1: 0, 2: 1, 3: 2}
    for frame, ids in enumerate(truth):
        assert np.array_equal(colours(masks.palette)[masks.read(frame)], painted(ids, *tints))


def test_what_is_assumed_about_ids_is_told(tmp_path):
    on_white = opened(tmp_path, painted(ONE, (255, 255, 255), (250, 10, 10)))
    assert np.array_equal(on_white.read(0), ONE)
    large = opened(tmp_path, np.array([0, 2001, 1, 1001], np.uint16)[THREE])
    assert np.array_equal(large.read(0), squares(3, (3, 1, 2)))
    files = {0: save(tmp_path / "a.png", ONE, OWN_COLOURS), 1: save(tmp_path / "b.png", ONE, bytes([0, 0, 0, 7, 7, 9]))}
    assert codes(on_white) == codes(large) == codes(open_mask_files(files)) == ["mask-ids"]


def test_255_is_void_beside_counted_objects_unless_told_otherwise(tmp_path, capsys):
    stored = squares(3, (1, 255))
    assert np.array_equal(opened(tmp_path, stored).read(0), np.where(stored == 255, -1, stored.astype(int)))
    assert "--mask-255 object" in capsys.readouterr().err
    assert opened(tmp_path, stored, mask_255="object").first_seen == {1: 0, 255: 0}
    assert opened(tmp_path, ONE * 255, mask_255="void").first_seen == {}
    assert not capsys.readouterr().err


def once_a_jpeg(mask):
    Image.fromarray(mask).save(buffer := io.BytesIO(), "JPEG", quality=95)
    return np.asarray(Image.open(buffer))


@pytest.mark.parametrize(
    ("suffix", "stored"), [("png", blurred(ONE * 255)), ("jpg", ONE * 255), ("png", once_a_jpeg(ONE * 255))]
)
def test_smoothed_white_on_black_is_one_object_with_a_warning(tmp_path, suffix, stored):
    masks = opened(tmp_path, stored, suffix=suffix)
    assert (masks.first_seen, codes(masks)) == ({255: 0}, ["smoothed-masks"])
    assert ((masks.read(0) > 0) != ONE).sum() <= 4  # a blur takes the corners


@pytest.mark.parametrize(
    ("suffix", "stored"),
    [
        ("png", blurred(np.kron(THREE * 85, np.ones((4, 4), np.uint8)))),
        ("png", blurred(THREE * 85)),
        ("png", blurred(painted(THREE, (0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0)))),
        ("jpg", THREE * 85),
        ("jpg", THREE),
        ("png", np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8)),
    ],
)
def test_shades_between_several_objects_are_refused(tmp_path, suffix, stored):
    with pytest.raises(VideoError, match="nearest neighbour"):
        opened(tmp_path, stored, suffix=suffix)


def test_an_edge_of_another_id_is_flagged_and_a_thin_object_is_not(tmp_path):
    stored = squares(3, (2,))
    stored[20, 5:40] = 3
    assert codes(opened(tmp_path, stored)) == []
    stored[1:7, 9] = 1  # as bilinear resizing leaves between 0 and 2
    assert codes(opened(tmp_path, stored)) == ["smoothed-masks"]


def test_one_speck_beside_a_white_object_is_flagged(tmp_path):
    stored = ONE * 255
    stored[20, 20] = 1
    assert codes(opened(tmp_path, stored, mask_255="object")) == ["smoothed-masks"]


def test_ids_that_were_resized_by_interpolation_are_flagged(tmp_path):
    image = Image.fromarray(np.kron(THREE, np.ones((4, 4), np.uint8)))
    for how, expected in ((Image.Resampling.NEAREST, []), (Image.Resampling.BILINEAR, ["smoothed-masks"])):
        assert codes(opened(tmp_path, np.asarray(image.resize((131, 87), how)))) == expected


def test_a_mask_may_hold_254_objects_and_no_more(tmp_path):
    def stripes(count):
        return np.kron(np.arange(count + 1)[None] + 1000 * (np.arange(count + 1) > 0), np.ones((4, 4))).astype("u2")

    assert list(opened(tmp_path, stripes(254)).first_seen) == list(range(1, 255))
    with pytest.raises(VideoError, match="limit of 254 objects"):
        opened(tmp_path, stripes(255))


def test_another_tools_masks_follow_the_truth(tmp_path):
    def read(stored, truth):
        return opened(tmp_path / "theirs", stored, like=opened(tmp_path / "truth", truth)).read(0)

    assert np.array_equal(read(ONE, ONE * 255), ONE * 255)
    assert np.array_equal(read(ONE * 255, ONE * 7), ONE * 7)
    assert np.array_equal(read(painted(ONE, (0, 0, 0), (1, 200, 3)), ONE), ONE)
    assert np.array_equal(read(ONE * 2, ONE), ONE * 2)
    assert np.array_equal(read(squares(3, (1, 255)), squares(3, (1, 255))) == -1, squares(3, (0, 1)))
    tints = (0, 0, 0), (10, 10, 250), (250, 10, 10), (255, 255, 255)
    for ids in (squares(3, (0, 2)), squares(3, (0, 0, 3))):
        assert np.array_equal(read(painted(ids, *tints), painted(THREE, *tints)), ids)


def test_unreadable_and_unequal_masks_are_named(tmp_path):
    with pytest.raises(VideoError, match=r"1\.png is 48x16, and the first is 48x32"):
        opened(tmp_path, ONE, ONE[:16])
    (tmp_path / "1.png").write_bytes((tmp_path / "0.png").read_bytes()[:60])
    for name in ("1.png", "gone.png"):
        with pytest.raises(VideoError, match=name):
            open_mask_files({0: tmp_path / "0.png", 1: tmp_path / name})


def test_masks_are_not_held_decoded():
    image = MaskImage("a mask", encoded(np.kron(ONE, np.ones((8, 8), np.uint8)), "PNG"))
    tracemalloc.start()
    try:
        masks = ImageMasks("long", dict.fromkeys(range(40), image), UNDECIDED)
        assert all(masks.read(frame).sum() == 36 * 64 for frame in masks.frames)
        assert tracemalloc.get_traced_memory()[1] < 20 * 256 * 384
    finally:
        tracemalloc.stop()


@settings(max_examples=25)
@given(ids=arrays(np.uint8, (3, 4)), palette=st.none() | st.binary(max_size=800))
def test_a_written_mask_has_its_ids_in_visible_colours(tmp_path_factory, ids, palette):
    ids = np.kron(ids, np.ones((3, 3), np.uint8))
    write_mask(path := tmp_path_factory.getbasetemp() / "written.png", ids, palette)
    with Image.open(path) as image:
        assert image.mode == "P"
        assert np.array_equal(image, ids)
        assert np.asarray(image.convert("RGB")).any(2)[ids > 0].all()
    assert np.array_equal(open_mask_files({0: path}, "object").read(0), ids)


def test_colours_are_the_users_or_else_those_of_davis():
    assert colours(None)[[0, 1, 2, 3, 4, 8, 16]].tolist() == [
        *([0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0], [0, 0, 128], [64, 0, 0], [0, 64, 0])
    ]
    assert colours(bytes([0, 0, 0, 1, 2, 3]))[1:3].tolist() == [[1, 2, 3], [0, 128, 0]]


def pairs(folder, names, frame_names, length):
    for name in names:
        (folder / name).touch()
    return {frame: path.name for frame, path in pair_masks(folder, frame_names, length).items()}


@pytest.mark.parametrize(
    ("names", "frame_names", "frames", "told"),
    [
        (["00010.png", "00020.png"], ["00010", "00015", "00020"], [0, 2], None),
        (["mask_9.png", "mask_10.png"], ["f_008", "f_009", "f_010"], [1, 2], None),
        (["c2_0_v1.png", "c2_2_v1.png"], None, [0, 2], None),
        (["1.png", "2.png", "3.png"], None, [0, 1, 2], "from 1"),
        (["1.png", "2.png"], None, [1, 2], "from 0"),
    ],
)
def test_masks_are_paired_by_name_or_number(tmp_path, capsys, names, frame_names, frames, told):
    assert pairs(tmp_path, names, frame_names, 3) == dict(zip(frames, names, strict=True))
    said = capsys.readouterr().err
    assert told in said if told else not said


@pytest.mark.parametrize(
    ("names", "frame_names", "cause"),
    [
        (["0.png", "3.png"], None, r"no frame for 1 mask, such as .*3\.png"),
        (["a.png", "z.png"], ["a", "b", "c"], r"no frame for 1 mask, such as .*z\.png"),
        (["first.png"], None, "no frame number"),
        (["01.png", "1.png", "0.png"], None, "the same frame"),
    ],
)
def test_masks_that_cannot_be_paired_are_refused(tmp_path, names, frame_names, cause):
    with pytest.raises(VideoError, match=cause):
        pairs(tmp_path, names, frame_names, 3)


def test_frames_in_the_folder_of_masks_are_not_masks(tmp_path):
    save_masks(tmp_path, [0, 1])
    save_masks(tmp_path, [0, 1], name="{:05d}.jpg")
    assert [path.suffix for path in pair_masks(tmp_path, None, 2).values()] == [".png", ".png"]
