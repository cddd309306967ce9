"""Finds the video file or the image files of each clip of an export, and makes an example of it."""

import functools
import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.drawn_source import Drawing, Drawn
from reelwright.data.sources.annotated.export_frames import Clip, Frame, ShapeExport, annotated_frames
from reelwright.data.sources.annotated.export_series import find_clips, is_cvats_name, is_from_roboflow, series_of
from reelwright.data.sources.annotated.image_finder import ImageFinder
from reelwright.data.sources.dataset import Example
from reelwright.data.sources.earlier_outputs import find_outputs
from reelwright.data.sources.exports.cvat import FRAME_NAME
from reelwright.data.sources.exports.video_finder import VideoFinder, as_path
from reelwright.data.sources.frames import FrameFiles, Still
from reelwright.data.sources.lists.examples import list_root
from reelwright.data.sources.names import is_image_name, is_video_name, split_in_name, visible_entries
from reelwright.data.sources.paths import resolve, video_file
from reelwright.data.sources.remote_mirror import fetch_placeholder
from reelwright.io.errors import Problem, VideoError, video_error
from reelwright.io.redaction import redact_url
from reelwright.media.images import open_image, translate_errors
from reelwright.media.video_source import OriginalSource

_REMEDY = "Export it with its images, or give --root the folder that holds the footage."


class ExportFootage:
    """Prefers the video that the export names, then its image files, and then a video that lies beside it."""

    def __init__(self, export: ShapeExport, subset: str, settings: DataConfig) -> None:
        self.problems: list[Problem] = []
        self._path = path = export.path
        self._settings = settings
        in_annotations = path.absolute().parent.name.lower() == "annotations"
        self._home = Path(os.path.normpath(path.parent / "..")) if in_annotations else path.parent
        self._root = list_root(path, settings, self._home)
        self._videos = VideoFinder(self._root, settings)
        listed = [*(clip.frames for clip in export.clips), *export.loose.values()]
        self._name_counts = Counter(frame.name for frames in listed for frame in frames)
        self._images = ImageFinder(self._root, path, list(self._name_counts))
        outputs = find_outputs(path.parent, [path], even_alone=True)
        self._own_outputs = set(map(os.path.abspath, outputs)) if path in outputs else set()
        self._listings: dict[str, list[tuple[str, int | None, str]]] = {}
        self._clips = [replace(clip, subset=clip.subset or subset) for clip in export.clips]
        for name, frames in export.loose.items():
            self._clips += find_clips(frames, name or subset, functools.partial(self._image, name or subset))

    def _image(self, subset: str, frame: Frame) -> str | None:
        path = self._images.find(frame.name, subset)
        # The masks that `predict` writes beside its export are named like their frames, as are those of other tools.
        if not path or os.path.abspath(path) in self._own_outputs:
            return None
        path = fetch_placeholder(path)
        return None if path.lower().endswith(".png") and self._has_videos and _is_indexed(path) else path

    @functools.cached_property
    def _has_videos(self) -> bool:
        return any(map(is_video_name, self._videos.files))

    def examples(self) -> list[Example]:
        found = []
        for clip in self._clips:
            try:
                found.append(self._example(clip))
            except VideoError as error:
                self.problems.append(error.problem)
            self.problems += clip.warnings
        folders = Counter(example.footage.name for example in found)
        return [_renamed(one) if folders[one.footage.name] > 1 else one for one in found]

    def _example(self, clip: Clip) -> Example:
        if all(frame.number is not None for frame in clip.frames):
            clip.frames.sort(key=lambda frame: frame.number or 0)
        annotated = annotated_frames(self._path, clip)
        source: OriginalSource
        video = self._named_video(clip.video)
        # The numbers in the names of extracted frames need not be the video's, so such frames come first.
        by_name = any(frame.number is None and not is_cvats_name(frame.name) for frame in annotated)
        paths = {} if video and not by_name else self._image_paths(clip)
        if video and any(frame.name not in paths or self._name_counts[frame.name] > 1 for frame in annotated):
            paths = {}
        if paths:
            source, numbers = self._from_images(clip, annotated, paths)
            name = Path(source.name).stem if clip.still else _stem(clip.name) or Path(os.path.abspath(self._home)).name
        else:
            video = video or self._video_beside(clip)
            source = video_file(video, self._settings)
            numbers = [series_of(frame.name)[1] if frame.number is None else frame.number for frame in annotated]
            if None in numbers:
                cause = f"{self._path} does not say which of its frames each image is"
                raise video_error(source.name, "mask-names", cause, "Give each a frame_id, counted from 0.")
            name = _stem(video)
        pairs = [(number, frame) for number, frame in zip(numbers, annotated, strict=True) if number is not None]
        if twice := [number for number, count in Counter(number for number, _ in pairs).items() if count > 1]:
            cause = f"{self._path} lists its frame {twice[0]:,} twice"
            raise video_error(source.name, "mask-names", cause, "Keep one entry a frame, with all its objects.")
        if pairs:
            sizes = frozenset(frame.size for _, frame in pairs if frame.size)
            drawing = Drawing({number: frame.instances for number, frame in pairs}, sizes, by_name and not paths)
            source = Drawn(source, self._path, drawing=drawing)
        return Example(name, (), clip.group, split_in_name(clip.subset), source)

    def _as_written(self, written: str) -> list[str]:
        """Return what exists at a path. `predict` names its input as it was typed, in some folder above its output."""
        bases = [self._root] if self._settings.root else [str(self._path.parent), self._root]
        if self._own_outputs:
            bases += [".", *map(str, Path(os.path.abspath(self._path)).parents)]
        return [path for base in bases if written and os.path.exists(path := os.path.normpath(resolve(base, written)))]

    def _named_video(self, written: str) -> str | None:
        if is_video_name(written) and (paths := self._as_written(written)):
            return paths[0]
        found = written and self._videos.find(written)
        return resolve(self._root, found) if found and is_video_name(found) else None

    def _video_beside(self, clip: Clip) -> str:
        """Return the video that is named like the frames, the export or its folder, or else the only one."""
        numbered = all(frame.number is not None or series_of(frame.name)[1] is not None for frame in clip.frames)
        # Roboflow numbers the frames that it has sampled, and not those of the video.
        if numbered and not (clip.still or is_video_name(clip.video) or any(map(is_from_roboflow, clip.frames))):
            alone = len(self._clips) == 1
            names = [clip.name, *([self._path.stem, Path(os.path.abspath(self._home)).name] if alone else [])]
            if found := next(filter(None, map(self._named_video, names)), None):
                return found
            if alone and len(videos := self._unwritten_videos()) == 1:
                return videos[0]
        first = redact_url(clip.frames[0].name) if clip.frames else ""
        if not (wanted := redact_url(clip.video) or first):
            remedy = "Give each image a file_name, or else a frame_id, and name the export like its video."
            raise video_error(str(self._path), "mask-names", "does not say which footage it is for", remedy)
        lacking = f"neither it nor its frames, such as {first}, are" if clip.video and first else "it is not"
        raise video_error(wanted, "missing", f"{self._path} names it, and {lacking} found below {self._root}", _REMEDY)

    def _unwritten_videos(self) -> list[str]:
        """List the videos below the root, without the overlays that reelwright wrote."""
        videos = [Path(self._root, name) for name in self._videos.files if is_video_name(name)]
        outputs = find_outputs(Path(self._root), videos, even_alone=True)
        return [str(path) for path in videos if path not in outputs]

    def _image_paths(self, clip: Clip) -> dict[str, str]:
        """Return the file of each frame that has one, by the frame's name."""
        for named in self._as_written(clip.video):  # a folder of frames, or a still image
            folder = named if os.path.isdir(named) else os.path.dirname(named)
            if inside := {one.name: path for one in clip.frames if os.path.isfile(path := resolve(folder, one.name))}:
                return inside
        paths = {frame.name: found for frame in clip.frames if (found := self._image(clip.subset, frame))}
        # CVAT for video gives only the numbers of a task's images, which it sorts by name.
        if not paths and clip.numbers and not is_video_name(clip.video) and len(self._clips) == 1:
            files = sorted(name for name in self._images.files if name.startswith("images/"))
            if not (files or self._has_videos):
                files = sorted(self._images.files)
            if len(files) == len(clip.numbers):
                places = {frame.name: ((frame.number or 0) - clip.numbers.start) for frame in clip.frames}
                return {name: os.path.join(self._root, files[n // clip.numbers.step]) for name, n in places.items()}
        return paths

    def _from_images(
        self, clip: Clip, annotated: Sequence[Frame], paths: dict[str, str]
    ) -> tuple[OriginalSource, list[int | None]]:
        """Return the images as a source, and the place in it of each annotated frame."""
        if clip.still:
            return Still(paths[clip.name]), [0] * len(annotated)
        if lost := [frame.name for frame in annotated if frame.name not in paths]:
            cause = f"{self._root} lacks {len(lost):,} of its annotated frames, such as {lost[0]}"
            self.problems.append(Problem(str(self._path), "missing-frames", cause, _REMEDY))
        files = self._with_unlisted(clip, list(dict.fromkeys(paths.values())))
        places = {path: place for place, path in enumerate(files)}
        source = FrameFiles(os.path.dirname(files[0]) or ".", self._settings.source_fps, paths=tuple(files))
        return source, [places.get(paths.get(frame.name, "")) for frame in annotated]

    def _with_unlisted(self, clip: Clip, files: list[str]) -> list[str]:
        """Add the frames of the same series that lie in the folder, so that a tracker sees what lies between masks."""
        patterns, numbers = zip(*map(series_of, files), strict=True)
        if len(set(patterns)) > 1 or None in numbers or len(set(numbers)) < len(numbers):
            return files
        if any(frame.number is not None for frame in clip.frames) and list(numbers) != sorted(numbers):
            return files
        found = dict(zip(numbers, files, strict=True))
        # Another split may have the rest of the series.
        wanted = range(min(found), max(found)) if split_in_name(clip.subset) else None
        if clip.numbers and FRAME_NAME.fullmatch(os.path.basename(files[0])):
            wanted = clip.numbers
        suffix = os.path.splitext(files[0])[1]
        for pattern, number, path in self._listing(os.path.dirname(files[0])):
            is_free = pattern == patterns[0] and path.endswith(suffix) and path not in self._listed
            if is_free and (wanted is None or number in wanted):
                found.setdefault(number, path)
        return [fetch_placeholder(found[number]) for number in sorted(found)]

    @functools.cached_property
    def _listed(self) -> set[str]:
        return {path for clip in self._clips for path in self._image_paths(clip).values()}

    def _listing(self, folder: str) -> list[tuple[str, int | None, str]]:
        if folder not in self._listings:
            paths = (os.path.join(folder, e.name) for e in visible_entries(folder or ".") if is_image_name(e.name))
            self._listings[folder] = [(*series_of(path), path) for path in paths]
        return self._listings[folder]


def _is_indexed(path: str) -> bool:
    """Tell whether a picture has a palette or only two values, as masks do and a video's frames do not."""
    with suppress(VideoError), translate_errors(path, "it"), open_image(path) as image:
        return image.mode in ("P", "1")
    return False


def _stem(written: str) -> str:
    name = posixpath.basename(as_path(redact_url(written)).rstrip("/"))
    return os.path.splitext(name)[0] if is_video_name(name) else name


def _renamed(example: Example) -> Example:
    """Tell apart the videos whose frames share a folder, by their first frames."""

    def rename(source: OriginalSource) -> OriginalSource:
        if isinstance(source, Drawn):
            return replace(source, video=rename(source.video))
        if isinstance(source, FrameFiles):
            return replace(source, name=f"{source.name}#{os.path.basename(source.paths[0])}")
        return source

    assert isinstance(example.footage, OriginalSource)
    return replace(example, footage=rename(example.footage))
