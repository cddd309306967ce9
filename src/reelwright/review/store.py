"""Holds the labels. The list on disk is the truth: an edit counts once it is there, and others' edits are taken in."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from reelwright.api import reviewing
from reelwright.api.reviewing import Item, Listing, Review, Row, Rows
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import format_count
from reelwright.review.guarded_file import ChangedElsewhereError, GuardedFile
from reelwright.review.notes import read_notes, write_notes

_MAX_CELL_LENGTH = 32_000
"""Spreadsheets cut a longer cell short."""


class Edit(BaseModel):
    """Replaces the rows of one item, provided that they are still what the page saw."""

    item: int
    before: Rows
    after: Rows


class ConflictError(ReelwrightError):
    """An edit was made to rows that have changed since."""


class LabelStore:
    """The first `shown` items are the data's. The others are only in the list, and are kept as they are."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._file = GuardedFile(review.out, review.folder)
        self._notes_file = review.folder / "review.json"
        self.notes = read_notes(self._notes_file)
        self.lock = threading.RLock()
        self.items: list[Item] = list(review.listing.items)
        self.shown = len(self.items)
        self._rows: list[Rows] = list(review.listing.rows)
        self._headings = list(review.listing.headings)
        self._order: list[int] = []
        """The items in the order in which the file had them. Any others follow."""
        self._revisions = [0] * self.shown
        self.revision = 0
        self._known_masks = {""}
        self._unreadable: bytes | None = None
        self.fault: str | None = None
        """Why the list on disk cannot be used now. Until it is mended, nothing is written."""
        self.notice: dict[str, Any] | None = None
        self._open()

    def _open(self) -> None:
        keys = [item.key for item in self.items]
        content = self._file.read()
        if content and content.strip().count(b"\n") + content.strip().count(b"\r"):  # it has more than a header
            imported = set(self.notes.imported)
            new = {place: self._rows[place] for place, key in enumerate(keys) if key not in imported}
            self._take(self._read())
            self._file.accept(content, is_ours=content == self._serialised(self._rows))
            if new := {place: rows for place, rows in new.items() if not self._rows[place]}:
                self._commit(new)
        else:
            self._file.accept(content or b"", is_ours=False)
            self._commit({})
        self._known_masks |= {row.masks for rows in self._rows for row in rows}
        self._update_notes(imported=list(dict.fromkeys([*self.notes.imported, *keys])))
        self.add_classes(reviewing.classes_in(self._review.task, self._rows[: self.shown]))

    def rows(self, item: int) -> Rows:
        return self._rows[item] or (reviewing.blank_row(self._review.task, self.items[item]),)

    def all_rows(self) -> list[Rows]:
        with self.lock:
            return list(map(self.rows, range(len(self.items))))

    def changed_since(self, revision: int) -> dict[int, Rows]:
        return {item: self.rows(item) for item, last in enumerate(self._revisions) if last > revision}

    def _read(self) -> Listing:
        return reviewing.read_list(self._review.out, self._review.task, self._review.config)

    def _take(self, listing: Listing) -> int:
        """Make the rows those of a listing, and return the number of items that this changed."""
        places = {item.key: place for place, item in enumerate(self.items)}
        rows: list[Rows] = [()] * len(self.items)
        for item, own in zip(listing.items, listing.rows, strict=True):
            if (place := places.get(item.key)) is None:
                places[item.key] = len(self.items)
                self.items.append(item)
                self._rows.append(())
                rows.append(own)
            else:
                self.items[place] = replace(self.items[place], cells=item.cells)
                rows[place] = own
        self._headings = listing.headings
        self._order = [places[item.key] for item in listing.items]
        changed = {place: own for place, own in enumerate(rows) if own != self._rows[place]}
        self._set(changed)
        return len(changed)

    def _set(self, changes: Mapping[int, Rows]) -> None:
        self.revision += 1
        for item, rows in changes.items():
            self._rows[item] = rows
            self._known_masks.update(row.masks for row in rows)
            if item < self.shown:
                self._revisions[item] = self.revision

    def _serialised(self, rows: list[Rows]) -> bytes:
        order = dict.fromkeys([*self._order, *range(len(rows))])
        listing = Listing([self.items[place] for place in order], [rows[place] for place in order], self._headings)
        return reviewing.list_bytes(listing, self._review.task)

    def _commit(self, changes: Mapping[int, Rows]) -> None:
        used = (name for rows in changes.values() for row in rows for name in row.cells)
        self._headings = list(dict.fromkeys([*self._headings, *used]))
        self._file.write(self._serialised([changes.get(item, rows) for item, rows in enumerate(self._rows)]))
        self._set(changes)

    def follow_file(self) -> None:
        """Take in what another program has saved. The version before it is kept, in case that undid some work."""
        with self.lock:
            try:
                content = self._file.read()
                if content is None or content == self._file.seen:
                    self.fault = self._unreadable = None
                elif content != self._unreadable:
                    self._unreadable = content
                    self._take_foreign(content)
                    self.fault = self._unreadable = None
            except ReelwrightError as error:
                self.fault = str(error)

    def _take_foreign(self, content: bytes) -> None:
        listing = self._read()
        copy = self._file.keep_copy()
        self._file.accept(content, is_ours=False)
        if changed := self._take(listing):
            text = (
                f"Another program changed {format_count(changed, 'item')} in {self._review.out.name}, and the page "
                f"shows that now. The version before is kept as {copy}."
            )
            self.notice = {"revision": self.revision, "text": text}
        self.add_classes(reviewing.classes_in(self._review.task, self._rows[: self.shown]))

    def apply(self, edits: Sequence[Edit], new_masks: str = "") -> None:
        """Write all of the edits or none. One that is there already counts as done, so that a page may repeat it."""

        def changes() -> dict[int, Rows]:
            if stale := [edit.item for edit in edits if self.rows(edit.item) not in (edit.before, edit.after)]:
                name = self.items[stale[0]].name
                raise ConflictError(f"{name} was changed elsewhere meanwhile, so your edit was not made.")
            return {edit.item: edit.after for edit in edits}

        with self.lock:
            for edit in edits:
                self._validate(edit, new_masks)
            self._write(changes)
            self.add_classes(reviewing.classes_in(self._review.task, [edit.after for edit in edits]))

    def _write(self, changes: Callable[[], Mapping[int, Rows]]) -> None:
        """Work the changes out from the list as it is on disk, and again if another program saves it meanwhile."""
        while True:
            self.follow_file()
            if self.fault:
                raise ReelwrightError(f"{self.fault} Nothing is saved until it can be read again.")
            with suppress(ChangedElsewhereError):
                return self._commit(changes())

    def _validate(self, edit: Edit, new_masks: str) -> None:
        if not 0 <= edit.item < self.shown or not edit.after:
            raise UsageError("An edit needs an item of the data, and at least one row.")
        task = self._review.task
        for name in set(reviewing.classes_in(task, [edit.after])) - set(self.notes.classes):
            if reviewing.class_name(name, task, ()) != name:
                raise UsageError(f"{name!r} is no name for a class. Leave out the spaces around it.")
        for row in edit.after:
            self._validate_row(row, new_masks)

    def _validate_row(self, row: Row, new_masks: str) -> None:
        if row.masks not in self._known_masks and row.masks != new_masks:
            raise UsageError("Masks come from tracking, and an edit cannot name others.")
        if self._review.task == "events" and len(row.labels) != 1:
            raise UsageError("Each row of a recording has one label.")
        if len(row.cells.get(reviewing.PROMPTS, "")) > _MAX_CELL_LENGTH:
            raise UsageError("This video has as many clicks as a cell of the list can hold. Remove some.")

    def _update_notes(self, **changes: Any) -> None:
        if (notes := self.notes.model_copy(update=changes)) != self.notes:
            write_notes(self._notes_file, notes)
            self.notes = notes

    def add_classes(self, names: Iterable[str]) -> None:
        with self.lock:
            self._update_notes(classes=list(dict.fromkeys([*self.notes.classes, *names])))

    def change_class(self, old: str | None, typed: str | None) -> str | None:
        """Add a class, give one another name in its place, or remove one. Return the name as it is spelt."""
        with self.lock:
            classes = self.notes.classes
            others = [name for name in classes if name != old]
            new = None if typed is None else reviewing.class_name(typed, self._review.task, others)
            if new is None and old in reviewing.classes_in(self._review.task, self._rows[: self.shown]):
                raise UsageError(f"{old!r} is still in use. Give its labels another class first.")
            renamed = {was: new if now == old and new else now for was, now in self.notes.renamed.items() if was != new}
            if old and new and old != new:
                self._rename(old, new)
                renamed[old] = new
            placed = [new if name == old and new not in others else name for name in classes]
            kept = [name for name in (*placed, new) if name is not None and (name != old or name == new)]
            self._update_notes(classes=list(dict.fromkeys(kept)), renamed=renamed)
            return new

    def _rename(self, old: str, new: str) -> None:
        """Rename it in the rows of other data too. A merge cannot be undone, so the list is copied first."""

        def renamed(row: Row) -> Row:
            labels = tuple(dict.fromkeys(new if name == old else name for name in row.labels))
            origin = re.sub(rf"(?<=: ){re.escape(old)}$", lambda _: new, row.origin)
            return row.model_copy(update={"labels": labels, "origin": origin})

        def changes() -> dict[int, Rows]:
            self._file.keep_copy()
            return {item: now for item, rows in enumerate(self._rows) if (now := tuple(map(renamed, rows))) != rows}

        self._write(changes)

    def add_score(self, score: dict[str, Any]) -> None:
        with self.lock:
            if score not in self.notes.scores[-1:]:
                self._update_notes(scores=[*self.notes.scores, score])

    def flush(self) -> None:
        """Make sure that the file is there, in our own form."""
        self.apply([])
