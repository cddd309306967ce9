"""Sorts a long list of flags into panels, with those first that most runs need."""

from dataclasses import fields

from cyclopts.help import DefaultFormatter, HelpEntry, HelpPanel
from rich.console import Console, ConsoleOptions
from rich.text import Text

from reelwright.config.clip_settings import ClipSettings
from reelwright.config.settings import DataSettings
from reelwright.config.train_settings import TrainSettings

_MOST_IN_ONE_PANEL = 20
_MAIN = {"task", "model", "pretrained", "weights", "val", "folds", "minutes", "epochs", "steps", "seed", "overwrite"}
_MAIN |= {"device", "devices", "precision", "mask"}
_BY_SETTINGS = {"Reading the data": DataSettings, "Clips": ClipSettings, "Training": TrainSettings}
_BY_OPENING = {"WindowSpec": ("To forecast:", "For convlstm"), "Segmenting": ("To segment", "For feelvos")}
_FOR_SEVERAL_TASKS = {"loss"}


class Panels(DefaultFormatter):
    def __call__(self, console: Console, options: ConsoleOptions, panel: HelpPanel) -> None:
        for text in map(_text_of, panel.entries):  # a docstring's own line ends and indents mean nothing here
            text.plain = " ".join(text.plain.split())
        if len(panel.entries) <= _MOST_IN_ONE_PANEL:
            super().__call__(console, options, panel)
            return
        for title in ("Main options", *_BY_SETTINGS, *_BY_OPENING):
            if entries := [entry for entry in panel.entries if _title_of(entry) == title]:
                super().__call__(console, options, panel.copy(title=title, entries=entries))


def _text_of(entry: HelpEntry) -> Text:
    return getattr(entry.description, "primary_renderable", Text())


def _title_of(entry: HelpEntry) -> str:
    name = entry.names[0].removeprefix("--").replace("-", "_")
    text = "" if name in _FOR_SEVERAL_TASKS else _text_of(entry).plain
    titles = [title for title, openings in _BY_OPENING.items() if text.startswith(openings)]
    titles += [title for title, kind in _BY_SETTINGS.items() if name in {field.name for field in fields(kind)}]
    return titles[0] if titles and name not in _MAIN else "Main options"
