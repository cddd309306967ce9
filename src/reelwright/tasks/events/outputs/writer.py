"""Decides where each output of found events goes, guards those places, and writes them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Self

from reelwright.data.input_files import InputFiles
from reelwright.io.errors import UsageError
from reelwright.io.files import write_csv
from reelwright.io.outputs import OutputFile, OutputFolder, Outputs
from reelwright.io.progress import format_count, info, warn
from reelwright.media.video_source import VideoSource
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.outputs.boris import boris_text
from reelwright.tasks.events.outputs.clips import ClipFolder, cut_events
from reelwright.tasks.events.outputs.elan import elan_text
from reelwright.tasks.events.outputs.found import FoundEvents, file_names, list_path
from reelwright.tasks.events.outputs.labelled_video import draw_events
from reelwright.tasks.events.outputs.picture import timeline_picture
from reelwright.tasks.events.outputs.subtitles import srt_text, vtt_text
from reelwright.tasks.events.outputs.totals import BIN_COLUMNS, TOTAL_COLUMNS, bin_rows, total_rows
from reelwright.tasks.timelines.events import Event
from reelwright.tasks.timelines.files import RowWriter
from reelwright.tasks.timelines.reading import is_stream

COLUMNS = ("path", "label", "start", "end", "confidence")

_SUFFIXES = {"elan": ".eaf", "srt": ".srt", "vtt": ".vtt"}
_PICTURE_SUFFIX = ".timeline.png"
_TOTALS = "totals.csv"
_BINS = "totals_by_bin.csv"
_BORIS = "events.boris"


class EventOutputs:
    """Writes the events of the recordings with these `names`, within a `with` block.

    The constructor refuses all that it can. An earlier command's files last until there is something to replace them.
    `out` is a folder, or a .csv for the events alone.
    """

    def __init__(
        self,
        out: Path | None,
        inputs: InputFiles,
        overwrite: bool,
        classes: EventClasses,
        formats: Sequence[str],
        bin_seconds: float | None,
        names: Sequence[str],
        *,
        draw: Path | None = None,
        cut: Path | None = None,
    ) -> None:
        out, draw, cut = (path and path.expanduser() for path in (out, draw, cut))
        folder = _folder_of(out)
        _require_folder(folder, formats, bin_seconds)
        if (draw or cut) and (live := list(filter(is_stream, names))):
            raise UsageError(f"{live[0]}: cannot be read a second time, as --draw and --cut need. Record it first.")
        self._classes = classes
        self._formats = formats
        self._bin_seconds = bin_seconds
        names = list(dict.fromkeys(names))
        self._stems = dict(zip(names, file_names(Path(name).stem for name in names), strict=True))

        self._folder = folder and self._plan_folder(folder, Outputs("summary of events", inputs, overwrite))
        self._summaries = {file.path.name: file for file in self._folder.files} if self._folder else {}
        table = folder / "events.csv" if folder else out
        self._table = Outputs("table of events", inputs, overwrite).file(table) if table else None
        videos = Outputs("labelled video", inputs, overwrite)
        self._videos = {name: videos.file(path) for name, path in _video_paths(self._stems, draw).items()}
        clips = Outputs("clip of an event", inputs, overwrite)
        self._clips = cut and ClipFolder(cut, clips, classes.names, self._stems.values())

        self._finished: dict[str, FoundEvents] = {}
        self._drawn: list[OutputFile] = []
        self._clip_count = 0
        self._begun = False

    def _plan_folder(self, folder: Path, outputs: Outputs) -> OutputFolder:
        suffixes = [_PICTURE_SUFFIX, *(suffix for name, suffix in _SUFFIXES.items() if name in self._formats)]
        names = [_TOTALS, *(stem + suffix for stem in self._stems.values() for suffix in suffixes)]
        names += [_BINS] if self._bin_seconds else []
        names += [_BORIS] if "boris" in self._formats else []
        return outputs.folder(folder, folder, names, "*")

    def __enter__(self) -> Self:
        with ExitStack() as files:
            if self._folder:
                files.enter_context(self._folder.locked())
            self._rows = RowWriter(self._table, COLUMNS, (), files)
            self._files = files.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        """Write the files that cover all the finished recordings, also after an error or Ctrl-C."""
        with self._files:
            if self._folder and self._finished:
                self._write_overall()
        if written := self._written():
            info(f"Wrote {', '.join(written)}.")

    def mark_unrepeatable(self) -> None:
        """Say that the source is live. No later command could record it again, so none may replace these files."""
        for file in filter(None, (self._table, *self._summaries.values())):
            file.repeatable = False

    def add(self, name: str, event: Event) -> None:
        """Append a row to events.csv at once, so that another program can follow the file."""
        self._begin()
        self._rows.write(asdict(event) | {"path": list_path(name)})

    def finish(
        self, name: str, events: Sequence[Event], seconds: float, footage: VideoSource | None, is_whole: bool = True
    ) -> None:
        """Write all else of a recording whose events were added. `footage` is None if it has no pictures to read."""
        self._begin()
        stem = self._stems[name]
        found = FoundEvents(name, tuple(events), seconds)
        if self._folder:
            self._finished[stem] = found
            self._write_own_files(stem, found, self._folder.path)
        if footage is None or not is_whole:
            if self._videos or self._clips:
                cause = "has no pictures" if is_whole else "was not read to its end"
                warn(f"{name}: {cause}, so nothing is drawn or cut.")
            return
        if clips := self._clips:
            self._clip_count += cut_events(footage, events, lambda event: clips.file(stem, event))
        if video := self._videos.get(name):
            draw_events(footage, found, self._classes, video)
            self._drawn.append(video)

    def _begin(self) -> None:
        """Start the table, and remove what an earlier command left that would pass for part of this result."""
        if self._begun:
            return
        self._begun = True
        self._rows.begin()
        if self._folder:
            self._folder.remove_earlier()
        if self._clips:
            self._clips.remove_earlier()
        for video in self._videos.values():
            video.outputs.remove_earlier([video.path], video.root)

    def _write_own_files(self, stem: str, found: FoundEvents, folder: Path) -> None:
        with self._summaries[stem + _PICTURE_SUFFIX].writing() as partial:
            timeline_picture(found, self._classes).save(partial, "PNG")
        texts = {"elan": lambda one: elan_text(one, self._classes, folder), "srt": srt_text, "vtt": vtt_text}
        for name in filter(self._formats.__contains__, texts):
            self._write_text(stem + _SUFFIXES[name], texts[name](found))

    def _write_overall(self) -> None:
        recordings = self._finished.values()
        labels = self._classes.names
        write_csv(self._summaries[_TOTALS], TOTAL_COLUMNS, total_rows(recordings, labels))
        if self._bin_seconds:
            write_csv(self._summaries[_BINS], BIN_COLUMNS, bin_rows(recordings, labels, self._bin_seconds))
        if "boris" in self._formats:
            self._write_text(_BORIS, boris_text(self._finished, self._classes))

    def _write_text(self, name: str, text: str) -> None:
        with self._summaries[name].writing() as partial:
            partial.write_text(text, encoding="utf-8")

    def _written(self) -> list[str]:
        written = [str(self._table)] if self._rows.begun else []
        if self._finished:
            written.append(str(self._summaries[_TOTALS]))
            written.append(format_count(len(self._finished), "picture"))
            written += [f"the formats {','.join(self._formats)}"] if self._formats else []
        written += [format_count(len(self._drawn), "video")] if len(self._drawn) > 1 else map(str, self._drawn)
        if self._clips and self._begun:
            written.append(f"{format_count(self._clip_count, 'clip')} in {self._clips.path}")
        return written


def _folder_of(out: Path | None) -> Path | None:
    """Return `out` if it is to be a folder."""
    if out is None or (out.suffix.lower() == ".csv" and not out.is_dir()):
        return None
    if out.suffix[1:2].isalpha() and not out.is_dir():
        raise UsageError(f"--out is {out}. Give a folder, or a .csv for the events alone. A video goes in --draw.")
    return out


def _require_folder(folder: Path | None, formats: Sequence[str], bin_seconds: float | None) -> None:
    if folder is None and (formats or bin_seconds):
        raise UsageError(f"{'--formats' if formats else '--bins'} writes files of its own. Give a folder as --out.")


def _video_paths(stems: Mapping[str, str], draw: Path | None) -> dict[str, Path]:
    if draw is None:
        return {}
    if draw.is_dir() or not (draw.suffix or draw.exists()):
        return {name: draw / f"{stem}.labelled.mp4" for name, stem in stems.items()}
    if len(stems) > 1 or draw.suffix.lower() != ".mp4":
        raise UsageError(f"--draw is {draw}. Give an .mp4 for one recording, or a folder.")
    return dict.fromkeys(stems, draw)
