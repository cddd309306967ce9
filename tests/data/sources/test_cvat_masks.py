"""The shapes in CVAT's XML, for video and for images."""

import pytest
from drawn import numbers_of, picture, write_video
from masked_videos import save, shown_numbers, write

import reelwright as rw
from reelwright.api.resolving import configure, task_for
from reelwright.data.opening import open_data


def task(number=1, video="a.mp4", size=12, start=0, step=1, subset="default", tag="task"):
    return (
        f"<{tag}><id>{number}</id><size>{size}</size><subset>{subset}</subset><start_frame>{start}</start_frame>"
        f"<frame_filter>step={step}</frame_filter><source>{video}</source>"
        f"<original_size><width>96</width><height>64</height></original_size></{tag}>"
    )


def attributes(values):
    return " ".join(f'{key}="{value}"' for key, value in values.items())


def polygon(x, y=0, side=8, **more):
    return f'<polygon points="{x}.00,{y};{x + side},{y};{x + side},{y + side};{x},{y + side}" {attributes(more)}/>'


def brush(x, y=0, **more):
    return f'<mask rle="0, 64" left="{x}" top="{y}" width="8" height="8" {attributes(more)}/>'


def track(id_, *shapes, label="cat", **more):
    return f'<track id="{id_}" label="{label}" {attributes(more)}>{"".join(shapes)}</track>'


def moving(id_, frames, y=0, **more):
    """Its left edge counts its shapes, and it goes outside in the last of the frames."""
    shapes = (polygon(x, y, frame=frame, outside=int(frame == frames[-1])) for x, frame in enumerate(frames))
    return track(id_, *shapes, **more)


def image(name, *shapes):
    return f'<image id="0" name="{name}" width="96" height="64">{"".join(shapes)}</image>'


def cvat(folder, meta, *elements, name="annotations.xml"):
    return write(
        folder / name, f"<annotations><version>1.1</version><meta>{meta}</meta>{''.join(elements)}</annotations>"
    )


@pytest.fixture
def folder(tmp_path):
    write_video(tmp_path / "a.mp4", 12)
    return tmp_path


def lefts(example):
    """Of each annotated frame, with None for an empty one."""
    columns = (mask.any(0) for mask in example.masks)
    return {frame: int(c.argmax()) if c.any() else None for frame, c in zip(example.mask_frames, columns, strict=True)}


def implied_task(data, **options):
    stated, config = configure("check", options, data)
    return task_for(open_data(data, config), stated, options).name


def test_polygons_imply_segmenting_and_boxes_events(folder):
    path = cvat(folder, task(), moving(0, range(4)))
    assert [implied_task(given) for given in (path, folder)] == ["segment"] * 2
    for given in (path, folder):
        assert rw.open_dataset(given, task="events").classes == ("cat",)
    cvat(folder, task(), track(0, '<box frame="2" outside="0"/>'))
    assert implied_task(path) == "events"
    with pytest.raises(rw.ReelwrightError, match="boxes are not masks"):
        rw.open_dataset(path, task="segment")


def test_a_track_that_is_outside_leaves_empty_frames_and_comes_back_as_itself(folder):
    shapes = [polygon(frame, frame=frame, outside=int(frame in (3, 7))) for frame in (1, 2, 3, 6, 7)]
    (example,) = rw.open_dataset(cvat(folder, task(), track(0, *shapes)))
    assert lefts(example) == {1: 1, 2: 2, 3: None, 4: None, 5: None, 6: 6, 7: None}
    assert example.footage.masks().first_seen == {1: 1}


def test_the_start_frame_and_the_step_leave_the_other_frames_unannotated(folder):
    (example,) = rw.open_dataset(cvat(folder, task(size=3, start=2, step=3), moving(0, [2, 5, 8])))
    assert (lefts(example), example.footage.masks().warnings) == ({2: 0, 5: 1, 8: None}, ())


def test_brush_masks_are_tracks_of_one_frame_and_make_one_object(folder):
    tracks = [track(n, brush(n, frame=n, outside=0), brush(n, frame=n + 1, outside=1)) for n in (0, 5)]
    (example,) = rw.open_dataset(cvat(folder, task(), *tracks, track(9, brush(10, frame=10, outside=0))))
    assert (lefts(example), example.masks.max()) == ({0: 0, 5: 5, 10: 10}, 1)


def test_the_copies_of_a_track_that_was_never_ended_are_not_annotations(folder):
    shapes = [polygon(min(n, 2), frame=n, outside=0, keyframe=int(n in (0, 2))) for n in range(12)]
    data = rw.open_dataset(cvat(folder, task(), track(0, *shapes)))
    assert (lefts(data[0]), [problem.code for problem in data.warnings]) == ({0: 0, 1: 1, 2: 2}, ["open-tracks"])


def test_a_frame_that_lacks_the_shape_of_a_visible_track_is_not_annotated(folder):
    data = rw.open_dataset(cvat(folder, task(), moving(0, range(5)), moving(1, [0, 3, 4], y=20)))
    assert (data[0].mask_frames, [problem.code for problem in data.warnings]) == ((0, 3, 4), ["missing-masks"])


def test_for_images_has_layers_groups_and_ellipses(folder):
    shapes = [
        polygon(0, side=20, label="cat", z_order=1, group_id=4),
        polygon(16, label="dog", z_order=0),
        brush(40, label="cat", z_order=0, group_id=4),
        '<ellipse label="ball" cx="70" cy="4" rx="6" ry="3"/><box label="pen"/>',
    ]
    (example,) = rw.open_dataset(cvat(folder, task(), image("frame_000000"), image("frame_000007", *shapes)))
    assert example.mask_frames == (7,)
    assert example.masks[0, 4, [18, 22, 30, 44, 75]].tolist() == [1, 2, 0, 1, 3]


def test_a_task_of_photos_is_no_video_unless_it_has_tracks(tmp_path):
    names = ["IMG_1.jpg", "IMG_2.jpg"]
    for number, name in enumerate(names):
        save(tmp_path / "images" / name, picture(number))
    cvat(tmp_path, task(video="", size=2), *(image(name, polygon(n, label="cat")) for n, name in enumerate(names)))
    assert [(one.id, lefts(one)) for one in rw.open_dataset(tmp_path)] == [("IMG_1", {0: 0}), ("IMG_2", {0: 1})]
    cvat(tmp_path, task(video="", size=2), moving(0, range(3)))
    assert [lefts(one) for one in rw.open_dataset(tmp_path)] == [{0: 0, 1: 1}]


def test_a_project_with_its_images_numbers_the_frames_of_a_subset_in_one_run(tmp_path):
    for subset, numbers in [("Train", range(6)), ("Validation", range(3))]:
        for number in numbers:
            save(tmp_path / "images" / subset / f"frame_{number:06}.PNG", picture(number + 20 * (subset != "Train")))
    tasks = [task(n, f"{n}.mp4", 3, subset=subset) for n, subset in enumerate(["Train", "Train", "Validation"])]
    tracks = [moving(n, range(first, first + 4), task_id=n) for n, first in enumerate([0, 3, 0])]
    cvat(tmp_path, f"<project><tasks>{''.join(tasks)}</tasks></project>", *tracks)
    data = rw.open_dataset(tmp_path)
    assert [(one.id, one.split) for one in data] == [("0", "train"), ("1", "train"), ("2", "val")]
    assert [numbers_of(one.video.frames(range(len(one.video)))) for one in data] == [[0, 1, 2], [3, 4, 5], [20, 21, 22]]
    assert len({one.footage.name for one in data}) == 3
    assert all(shown_numbers(one.footage.masks()) == {0: 0, 1: 1, 2: 2} for one in data)


def test_the_jobs_of_one_video_are_joined_unless_they_overlap(folder):
    for first in (0, 6):
        cvat(
            folder,
            task(video="", size=2, start=first, tag="job"),
            moving(0, range(first, first + 3)),
            name=f"{first}.xml",
        )
    (example,) = rw.open_dataset(folder)
    assert (lefts(example), example.footage.masks().first_seen) == ({0: 0, 1: 1, 6: 0, 7: 1}, {1: 0, 2: 6})
    cvat(folder, task(), moving(0, range(3)))
    with pytest.raises(rw.ReelwrightError, match="frame 0 is annotated twice"):
        rw.open_dataset(folder)


@pytest.mark.parametrize("meta", ["", "<source>a.mp4</source>", "<task><name>a</name></task>"])
def test_a_scripts_xml_needs_no_size_and_no_labels_or_ids(folder, meta):
    tracks = [f"<track>{polygon(1, y, frame=3)}{polygon(2, y, frame=4)}</track>" for y in (0, 20)]
    (example,) = rw.open_dataset(cvat(folder, meta, *tracks))
    assert (lefts(example), example.masks[:, [4, 24], 4].tolist()) == ({3: 1, 4: 2}, [[1, 2], [1, 2]])


def test_frames_that_a_script_named_belong_to_the_tasks_video_or_to_their_files(folder):
    write_video(folder / "b.mp4", 2)
    names = [f"frame_{number:04}.png" for number in (1, 2)]
    path = cvat(folder, task(size=2), *(image(name, polygon(n, label="cat")) for n, name in enumerate(names)))
    assert [(one.id, lefts(one)) for one in rw.open_dataset(path)] == [("a", {1: 0, 2: 1})]
    for number, name in enumerate(names):
        save(folder / name, picture(number))
    assert [(len(one.video), lefts(one)) for one in rw.open_dataset(path)] == [(2, {0: 0, 1: 1})]


def test_the_tracks_of_a_task_of_images_find_them_in_any_folder(tmp_path):
    for number in range(2):
        save(tmp_path / "shots" / f"{number}.png", picture(number))
    path = cvat(tmp_path / "export", task(video="", size=2), moving(0, range(3)))
    assert [lefts(one) for one in rw.open_dataset(path, root=tmp_path / "shots")] == [{0: 0, 1: 1}]


def test_other_footage_than_was_annotated_is_refused(folder):
    path = cvat(folder, task(size=50), moving(0, range(10, 15)))
    with pytest.raises(rw.ReelwrightError, match=r"has 12 frames, counted from 0, and .* annotates frame 12"):
        rw.open_dataset(path)[0].footage.masks()
    cvat(folder, task(video="b.mp4"), moving(0, range(3)))
    with pytest.raises(rw.ReelwrightError, match=r"b\.mp4: .* names it, and neither it nor its frames"):
        rw.open_dataset(path)
