"""Opens the inputs of `predict`, and names their outputs."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.config.data import DataConfig
from reelwright.data.checks.findings import print_findings
from reelwright.data.input_files import InputFiles, given_paths
from reelwright.data.opening import Data, each_source, open_data
from reelwright.data.packs.cache import check_pack_settings
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset, Example, ExampleTable
from reelwright.data.sources.detect import file_kind, matching_shards
from reelwright.data.sources.mnist import built_in_name
from reelwright.data.sources.names import is_video_name
from reelwright.data.sources.paths import video_file
from reelwright.data.sources.value_ranges import set_image_range
from reelwright.io.errors import Problem, UsageError
from reelwright.io.files import PathLike
from reelwright.io.outputs import OutputFile, Outputs
from reelwright.io.remote import stat_object
from reelwright.io.urls import storage_url
from reelwright.media.remote_video import RemoteVideo
from reelwright.media.streaming import is_live
from reelwright.media.video_source import OriginalSource
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.as_trained import refuse_data_flags

if TYPE_CHECKING:
    from reelwright.tasks.trained_model import TrainedModel


def open_input(source: Data, config: DataConfig) -> Dataset:
    """Open one input of `predict`, which needs no labels."""
    if isinstance(source, str | os.PathLike) and not built_in_name(source) and not storage_url(source):
        if is_live(source) and not os.path.exists(source):
            raise UsageError("A camera or a stream has no end, so it has no one label. Give --timeline.")
        name = os.path.expanduser(source)
        path = Path(name)
        # A video that is missing is one fault among the others, and does not end the command.
        if not path.is_dir() and file_kind(path) == "video" and (path.exists() or not matching_shards(path)):
            source = _single_video_table(name, video_file(name, config), config)
    elif (url := storage_url(source)) and is_video_name(url):
        video = RemoteVideo(url, None, config.source_fps, config.value_range, stat_object(url))
        source = _single_video_table(url, video, config)
    return open_data(source, config, labelled=False)


def _single_video_table(name: str, video: OriginalSource, config: DataConfig) -> ExampleTable:
    table = ExampleTable.of(name, [Example(name, (), None, None, video)])
    set_image_range(table, config)
    table.opened_with = config.for_data()
    return table


class Inputs:
    """The inputs of `predict`, opened and checked against a model."""

    def __init__(
        self,
        model: "TrainedModel[Any]",
        given: Data,
        config: DataConfig,
        opener: Callable[[Data, DataConfig], Dataset] = open_input,
        is_raw: Callable[[Any], bool] = lambda source: False,
        also_used: Collection[str] = (),
    ) -> None:
        """A source that `is_raw` is left for the task to read. `also_used` are the data flags that the task reads."""
        self.sources = [source if is_raw(source) else opener(source, config) for source in each_source(given)]
        self.datasets = [source for source in self.sources if isinstance(source, Dataset)]
        refuse_data_flags(config, self.datasets, model.record, also_used)
        for data in self.datasets:
            if isinstance(data, Pack):
                check_pack_settings(data, model.framing.framed_as(config))
        print_findings(dict.fromkeys(warning for data in self.datasets for warning in data.warnings))
        self.problems = [problem for data in self.datasets for problem in unreported_problems(data)]
        self.files = files_read(model.folder, given, config, itertools.chain(*self.datasets))


def unreported_problems(data: Dataset) -> list[Problem]:
    """Return the videos that could not be opened. Those that a pack lacks were accepted when it was made."""
    return [] if isinstance(data, Pack) else list(data.skipped)


def distinct_videos(examples: Iterable[Example]) -> dict[str, Example]:
    """Return the examples by their videos' names, since a list may name a video once for each of its labels."""
    return {example.footage.name: example for example in examples}


def files_read(run: RunFolder | None, data: Data, config: DataConfig, examples: Iterable[Example]) -> InputFiles:
    """Return the files that no output may replace: the data, and the model's own files."""
    return InputFiles([*given_paths(data, config), *(run.own_files() if run else ())], examples)


def is_the_video(inputs: Data, names: Sequence[str]) -> bool:
    """Tell whether the input is itself the one video of these names, and does not just hold it."""
    if isinstance(inputs, str | os.PathLike):
        return list(map(Path, names)) == [Path(inputs).expanduser()]
    return list(names) == ["<array>"]


def sanitise_name(name: str) -> str:
    """Replace the characters that a file's name cannot hold on some system."""
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]+', "-", name)


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Append -2, -3 and so on to each name that an earlier one has, in any case of letters."""
    unique: dict[str, str] = {}
    for name in names:
        candidate = name
        number = 1
        while candidate.casefold() in unique:
            number += 1
            candidate = f"{name}-{number}"
        unique[candidate.casefold()] = candidate
    return list(unique.values())


def table_file(out: PathLike | None, inputs: InputFiles, overwrite: bool) -> OutputFile | None:
    """Return the CSV that `predict` or `eval` writes. `out` is a .csv, or a folder for predictions.csv."""
    if out is None:
        return None
    path = Path(out).expanduser()
    if path.suffix.lower() != ".csv":
        if path.is_file():
            raise UsageError(f"--out is {path}, which is a file of another kind. Give a .csv or a folder.")
        path /= "predictions.csv"
    return Outputs("table of predictions", inputs, overwrite).file(path)
