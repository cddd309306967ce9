"""Gives the server of `review` all that it needs of data, videos and models. Nothing here imports torch."""

from reelwright.api.reviewing.assistant_process import AssistantProcess
from reelwright.api.reviewing.object_masks import COLOURS, ObjectMasks
from reelwright.api.reviewing.opening import Review, open_review
from reelwright.api.reviewing.previews import Previews
from reelwright.data.labelling.classes import class_name
from reelwright.data.labelling.drafts import PROMPTS
from reelwright.data.labelling.list_file import list_bytes, read_list
from reelwright.data.labelling.rows import Item, Listing, Row, Rows, blank_row, classes_in
from reelwright.data.sources.lists.reviewed import ACCEPTED

__all__ = [
    "ACCEPTED",
    "COLOURS",
    "PROMPTS",
    "AssistantProcess",
    "Item",
    "Listing",
    "ObjectMasks",
    "Previews",
    "Review",
    "Row",
    "Rows",
    "blank_row",
    "class_name",
    "classes_in",
    "list_bytes",
    "open_review",
    "read_list",
]
