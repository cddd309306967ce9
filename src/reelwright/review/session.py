"""Joins the parts of one sitting: the labels, the videos and the model."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from reelwright.api.reviewing import ACCEPTED, COLOURS, AssistantProcess, ObjectMasks, Previews, Review, Rows
from reelwright.io.errors import UsageError
from reelwright.io.locks import acquire_lock
from reelwright.review.store import Edit, LabelStore

Json = dict[str, Any]


class Session:
    def __init__(self, review: Review) -> None:
        self.review = review
        with ExitStack() as stack:
            refusal = f"{review.out}: another `reelwright review` has it open. Use its page, or give another --out."
            stack.enter_context(acquire_lock(review.folder / ".lock", refusal))
            self.store = LabelStore(review)
            self.previews = Previews(review)
            self.assistant = AssistantProcess(review, list(self.store.items), self.store.all_rows())
            stack.callback(self.assistant.close)
            self._stack = stack.pop_all()
        # A model's classes get keys once, and only if it was given: those that were removed must stay away.
        self._wants_classes = review.model not in (None, str(review.run))
        self._masks: tuple[object, ObjectMasks] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def describe(self) -> Json:
        review = self.review
        with self.store.lock:
            items = self.store.items[: self.store.shown]
            return {
                "task": review.task,
                "data": review.name,
                "out": str(review.out),
                "run": str(review.run.relative_to(Path.cwd()) if review.run.is_relative_to(Path.cwd()) else review.run),
                "colours": COLOURS,
                "items": [{"name": item.name, "shared": list(item.cells)} for item in items],
                "state": self.state(-1),
            }

    def state(self, revision: int) -> Json:
        """Return all that a page needs to catch up, if it has seen this revision of the labels."""
        store = self.store
        status = self.assistant.status
        with store.lock:
            store.follow_file()
            if status["score"]:
                store.add_score(status["score"])
            if self._wants_classes and status["classes"]:
                store.add_classes(status["classes"])
                self._wants_classes = False
            changed = store.changed_since(revision).items()
            return {
                "revision": store.revision,
                "rows": {item: [row.model_dump() for row in rows] for item, rows in changed},
                "classes": store.notes.classes,
                "renamed": store.notes.renamed,
                "scores": store.notes.scores[-2:],
                "fault": store.fault,
                "notice": store.notice["text"] if store.notice and store.notice["revision"] > revision >= 0 else None,
                "assistant": {name: status[name] for name in ("activity", "jobs", "error", "version")},
            }

    def learn(self) -> None:
        """Learn from the labels as they are now. Learning from earlier ones ends."""
        self.store.flush()
        self.assistant.call("stop")
        self.assistant.call("submit", "learn", {"rows": self.store.all_rows()[: self.assistant.count]})

    def masks(self, item: int) -> ObjectMasks:
        if self.review.task != "segment":
            raise UsageError("Only a segmenter has masks. Give --task segment.")
        row = self.store.rows(item)[0]
        key = item, row, self.assistant.status["version"]
        if (known := self._masks) is None or known[0] != key:
            with self.previews.video(item) as video:
                known = self._masks = key, ObjectMasks(self.review, item, row, len(video))
        return known[1]

    def save_masks(self, item: int) -> None:
        """The list names the new folder only when that is whole, and the draft goes only after that."""
        before: Rows = self.store.rows(item)
        masks = self.masks(item)
        folder = masks.save()
        after = before[0].model_copy(update={"masks": folder, "origin": ACCEPTED})
        self.store.apply([Edit(item=item, before=before, after=(after,))], new_masks=folder)
        masks.drop_draft()
        self._masks = None
