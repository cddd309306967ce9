"""Packs and checks the clips of `review` a part at a time, so that the model can help before it has seen them all."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reelwright.config.data import DataConfig
from reelwright.data.checks.findings import pack_findings, video_findings
from reelwright.data.checks.labels import label_findings
from reelwright.data.checks.survey import Survey
from reelwright.data.labelling.rows import Rows, reviewed_labels
from reelwright.data.opening import normalise_names
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.layout import to_valid_utf8
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset, Example, ExampleTable
from reelwright.data.sources.lists.cells import NA_VALUES
from reelwright.data.sources.names import as_name, as_split, ucf_group
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import muted
from reelwright.tasks.assistant import Assignment
from reelwright.tasks.classify.config import ClassifyTrainConfig
from reelwright.tasks.classify.model import ClassifierModel
from reelwright.tasks.classify.probing.pool import ClipPool, Labels
from reelwright.tasks.classify.probing.pool_setup import build_pool

_FIRST_PART = 256
"""The clip's shape and the encoders are chosen from this many."""
_LATER_PART = 64
_QUICK_SECONDS = 8.0
"""After a part that was packed this soon, mostly from the cache, the next is twice as large."""


class Intake:
    def __init__(self, assignment: Assignment, config: ClassifyTrainConfig, like: ClassifierModel | None) -> None:
        self._assignment = assignment
        self.places = {to_valid_utf8(item.footage.name): place for place, item in enumerate(assignment.items)}
        """Each item's place, by the name that packs and findings have for it."""
        shuffled = np.random.default_rng(0).permutation(len(assignment.items)).tolist()
        shuffled.sort(key=lambda item: reviewed_labels(assignment.rows[item]) is None)
        self._taken = dict.fromkeys(sorted(shuffled[:_FIRST_PART]))
        self.waiting = shuffled[_FIRST_PART:]
        self._part = _LATER_PART
        self._rows = assignment.rows
        self.pool = build_pool(self._dataset(list(self._taken)), config, like, more=len(self.waiting))
        self.items = self._items_of(self.pool.pack)
        """The item of each of the pool's rows. A clip that cannot be read has no row."""
        self._publish(self.pool.pack)

    @property
    def ready_share(self) -> float:
        return len(self.pool.features) / (len(self.items) + len(self.waiting))

    def has_failed(self, items: Sequence[int]) -> bool:
        return all(item in self._taken for item in items) and set(items).isdisjoint(self.items)

    def awaits_labelled(self) -> bool:
        return any(reviewed_labels(self._rows[item]) is not None for item in self.waiting)

    def regroup(self, rows: Sequence[Rows]) -> None:
        """Take the groups and splits that the list has now."""
        self._rows = rows
        self._publish(self.pool.pack)

    def _publish(self, pack: Pack) -> None:
        """Give the pool this pack, with the groups and splits that `train` would read from the list."""
        groups = []
        splits = []
        for place in self.items:
            item = self._assignment.items[place]
            cells = self._rows[place][0].cells
            named = "" if cells.get("group") in NA_VALUES else as_name(cells.get("group"))
            groups.append(named or (item.path if item.span else ucf_group(item.path)))
            splits.append(as_split(cells.get("split"), item.name))
        with muted():
            named_pack = normalise_names(pack.with_column("group", groups).with_column("split", splits), DataConfig())
        assert isinstance(named_pack, Pack)
        self.pool.grow(named_pack)

    def add_more(self) -> None:
        before = time.monotonic()
        self.add(self.waiting[: self._part])
        self._part = 2 * self._part if time.monotonic() - before < _QUICK_SECONDS else max(_LATER_PART, self._part // 2)

    def add(self, items: Sequence[int]) -> None:
        if not (new := [item for item in items if item not in self._taken]):
            return
        # What has failed stays out, or it could come back in the middle and move the later rows.
        pack = cached_pack(self._dataset([*self.items, *new]), self.pool.spec.pack, skip_bad=True)
        pack.skipped = tuple(dict.fromkeys([*self.pool.pack.skipped, *pack.skipped]))
        found = self._items_of(pack)
        if found[: len(self.items)] != self.items:
            raise ReelwrightError(f"{pack.skipped[-1]} It could be read before, so start `review` again.")
        self.items = found
        self._publish(pack)
        self._taken |= dict.fromkeys(new)
        self.waiting = [item for item in self.waiting if item not in self._taken]

    def _items_of(self, pack: Pack) -> list[int]:
        return [self.places[name] for name in pack.column("source")]

    def _dataset(self, places: Sequence[int]) -> Dataset:
        assignment = self._assignment
        items = map(assignment.items.__getitem__, places)
        examples = (Example(item.name, (), None, None, item.footage) for item in items)
        data = ExampleTable.of(assignment.name, examples)
        data.opened_with = assignment.config.for_data()
        return data


class ClipFindings:
    """Holds what `check` would say of the clips so far."""

    def __init__(self) -> None:
        self._of_videos: list[Problem] = []
        self._of_labels: list[Problem] = []
        self._compared = 0
        self._skipped = 0

    def check_videos(self, pack: Pack, is_whole: bool) -> bool:
        """Return whether there may be news. All clips are compared again only when there are twice as many."""
        if len(pack) >= 2 * self._compared or (is_whole and len(pack) > self._compared):
            self._of_videos = video_findings(Survey(pack))
            self._compared = len(pack)
        elif len(pack.skipped) > self._skipped:
            self._of_videos += pack_findings(pack)
        else:
            return False
        self._skipped = len(pack.skipped)
        return True

    def check_labels(self, pool: ClipPool, labels: Labels) -> None:
        pack = pool.labelled(labels)
        self._of_labels = [*video_findings(Survey(pack)), *label_findings(pack, None)] if labels else []

    def of_items(self, places: Mapping[str, int], shown: int) -> list[dict[str, Any]]:
        return [
            {"item": places[one.path], "code": one.code, "text": f"{one.message}. {one.remedy}"}
            for one in dict.fromkeys([*self._of_videos, *self._of_labels])
            if places.get(one.path, shown) < shown
        ]
