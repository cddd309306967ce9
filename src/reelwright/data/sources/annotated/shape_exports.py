"""Opens the COCO and CVAT exports that have masks, from a file or from the folder of an unpacked export."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated import coco, cvat_shapes
from reelwright.data.sources.annotated.drawn_source import Drawing, Drawn
from reelwright.data.sources.annotated.export_footage import ExportFootage
from reelwright.data.sources.annotated.export_frames import ShapeExport
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.data.sources.dataset import SPLIT_NAMES, Example, ExampleTable
from reelwright.data.sources.earlier_outputs import find_outputs
from reelwright.data.sources.exports import cvat
from reelwright.data.sources.exports.examples import open_export
from reelwright.data.sources.frames import Still
from reelwright.data.sources.lists.sheet import json_text
from reelwright.data.sources.names import is_video_name, split_in_name
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import format_count, info
from reelwright.io.text_files import read_text

_SUFFIXES = (".json", ".xml")
_MAX_DEPTH = 3
_PROBED = 32
"""If none of this many files is an export, the rest are not read, as each video may have a file of its own."""
_USUAL_NAME = re.compile("annotation|coco|instances|result", re.IGNORECASE)


def open_shape_file(path: Path, settings: DataConfig) -> ExampleTable | None:
    """Return None for any other file, and for a CVAT export that is to be read as events."""
    if path.suffix.lower() not in _SUFFIXES:
        return None
    text = _text(path, settings)
    if read := _reader(text, settings):
        return _table(path, [read(path, text)], settings)
    if coco.recognises(text) or (settings.needs.masks == "required" and cvat.is_cvat(text)):
        raise ReelwrightError(
            f"{path}: has no polygons or masks, and boxes are not masks. Export it with its segmentation, or track an "
            "object from its box with `reelwright predict --box`."
        )
    return None


def open_shape_folder(folder: Path, files: Sequence[Path], settings: DataConfig) -> ExampleTable | None:
    """Read every export among a folder's files, such as one for each split or task."""
    if settings.needs.events and (path := folder / "annotations.xml") in files:
        return open_export(path, settings)
    if not settings.reads_masks or settings.masks:
        return None
    exports: list[ShapeExport] = []
    for count, path in enumerate(_candidates(folder, files)):
        if count == _PROBED and not exports:
            break
        if read := _reader(text := _text(path, settings), settings):
            exports.append(read(path, text))
    if not exports:
        return None
    table = _table(folder, exports, settings)
    used = {os.path.abspath(example.footage.name) for example in table}
    others = [path for path in files if is_video_name(path.name) and os.path.abspath(path) not in used]
    if others := sorted(set(others) - find_outputs(folder, others, even_alone=True)):
        info(
            f"{folder}: leaves out {format_count(len(others), 'video')} with no masks in {exports[0].path.name}, such "
            f"as {others[0]}. --task classify ignores the export."
        )
    return table


def _candidates(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Return the files that may be exports, with the likeliest first."""
    # COCO's download repeats its people in the files of keypoints.
    named = (p for p in files if p.name.lower().endswith(_SUFFIXES) and not p.name.startswith("person_keypoints_"))
    near = (path for path in named if len(path.parts) - len(folder.parts) <= _MAX_DEPTH)
    return sorted(near, key=lambda path: (not _USUAL_NAME.search(path.name), len(path.parts)))


def _text(path: Path, settings: DataConfig) -> str:
    """Return no text for a file that has none, of which the reader of lists names the cause."""
    with suppress(ReelwrightError):
        text = read_text(path, settings.encoding) if path.is_file() else ""
        return json_text(text) or text
    return ""


def _reader(text: str, settings: DataConfig) -> Callable[[Path, str], ShapeExport] | None:
    if not cvat.is_cvat(text):
        return coco.read if coco.recognises(text) and coco.has_shapes(text) else None
    required = settings.needs.masks == "required"
    for_events = not settings.reads_masks or settings.columns or settings.background or settings.label_separator
    return cvat_shapes.read if (required or not for_events) and cvat_shapes.has_shapes(text, required) else None


def _table(given: Path, exports: Sequence[ShapeExport], settings: DataConfig) -> ExampleTable:
    found: list[Example] = []
    problems: list[Problem] = []
    for export in exports:
        footage = ExportFootage(export, _subset(export.path), settings)
        found += footage.examples()
        problems += footage.problems
    missing = [problem for problem in problems if problem.code == "missing"]
    if not found and len(missing) > 1:
        raise ReelwrightError(f"{given}: none of its {len(missing):,} images or videos is found. {missing[0]}")
    examples = _with_distinct_ids(given, _join_parts(found))
    if len({example.split for example in examples}) == 1:  # so that one file serves for training or for scoring
        examples = [replace(example, split=None) for example in examples]
    table = ExampleTable.of(str(given), examples, problems)
    _describe(given, exports[0].format, examples, settings)
    return table.using("root", "encoding")


def _subset(path: Path) -> str:
    """Return the subset that the file or its folder is named for, as in instances_val.json or valid/."""
    name = path.stem.removeprefix("instances_")
    folders = [parent.name for parent in Path(os.path.abspath(path)).parents if parent.name.lower() != "annotations"]
    return folders[0] if folders[0].lower() in SPLIT_NAMES and not split_in_name(name) else name


def _join_parts(found: Sequence[Example]) -> list[Example]:
    """Make one example of the tasks or jobs that annotate different parts of one video."""
    parts = defaultdict(list)
    for example in found:
        source = base_source(example.footage)
        parts[os.path.abspath(source.name), getattr(source, "paths", ()), example.split].append(example)
    joined = []
    for same in parts.values():
        drawn = [example.footage for example in same if isinstance(example.footage, Drawn)]
        joined.append(replace(same[0], footage=_joined(drawn)) if drawn else same[0])
    return joined


def _joined(parts: Sequence[Drawn]) -> Drawn:
    if len(parts) == 1:
        return parts[0]
    owners: dict[int, Drawn] = {}
    instances = {}
    for place, part in enumerate(parts):
        for frame, found in part.drawing.instances.items():
            if (other := owners.setdefault(frame, part)) is not part:
                both = " and ".join(dict.fromkeys(str(one.mask_path) for one in (other, part)))
                raise ReelwrightError(
                    f"{part.name}: its frame {frame:,} is annotated twice, in {both}. Give the one export that you "
                    "mean, with each video in one task."
                )
            instances[frame] = [replace(one, track=one.track and f"{place}/{one.track}") for one in found]
    sizes = frozenset(size for part in parts for size in part.drawing.sizes)
    return replace(parts[0], drawing=Drawing(instances, sizes, any(part.drawing.numbered_by_name for part in parts)))


def _with_distinct_ids(given: Path, examples: list[Example]) -> list[Example]:
    """Put the split before the ids that repeat, or else name those examples by their paths."""
    top = given if given.is_dir() else given.parent
    longer: list[Callable[[Example], str]] = [
        lambda example: f"{example.split}/{example.id}" if example.split else example.id,
        lambda example: Path(os.path.relpath(example.footage.name, top)).as_posix().replace("../", ""),
    ]
    for name in longer:
        counts = Counter(example.id for example in examples)
        examples = [replace(one, id=name(one)) if counts[one.id] > 1 else one for one in examples]
    return examples


def _describe(given: Path, kind: str, examples: Sequence[Example], settings: DataConfig) -> None:
    stills = sum(isinstance(base_source(example.footage), Still) for example in examples)
    counts = {"video": len(examples) - stills, "still image": stills}
    held = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    events = kind.startswith("CVAT") and settings.needs.masks == "detected" and not stills
    info(f"{given}: read as {kind}, with masks for {held}.{' --task events reads it as events.' * events}")
    if stills > 1:
        info(
            f"{given}: each still image is an example of its own. If some are one video, give them a video_id, or "
            "names such as frame_0001."
        )
