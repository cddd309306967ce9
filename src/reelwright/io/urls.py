"""Tells a place on object storage from a local path, and refuses a URL that is neither."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from reelwright.io.errors import UsageError
from reelwright.io.redaction import redact_url

if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())  # before Python 3.12, Path itself cannot be extended

_URL = re.compile(r"(s3|gs):[/\\]+([^/\\].*)", re.DOTALL)
_OTHER_URL = re.compile(r"[a-z][a-z0-9+]+://|(https?|ftps?|rtsps?|rtmps?|rtp|srt|udp|tcp):[/\\]", re.IGNORECASE)
_MODEL_HUB = re.compile(r"tfhub\.dev|kaggle\.com[/\\]+models")
"""Such an address is refused where the model is looked up, with the name to give in its place."""

CREDENTIALS_REMEDIES = {
    "s3": "Check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE) and AWS_ENDPOINT_URL.",
    "gs": "Check the credentials (GOOGLE_APPLICATION_CREDENTIALS).",
}


def storage_url(place: object) -> str | None:
    """Return the storage URL, or None if this is not one. A Path has only one slash after the colon.

    One with credentials is refused, so what this returns may be shown and recorded.
    """
    if not isinstance(place, str | os.PathLike) or not (found := _URL.fullmatch(str(os.fspath(place)))):
        return None
    url = f"{found[1]}://{found[2].replace(os.sep, '/').rstrip('/')}"
    if (name := redact_url(url)) != url:
        remedy = CREDENTIALS_REMEDIES[found[1]]
        raise UsageError(f"{name}: a storage URL holds a bucket and a path, and no credentials or signature. {remedy}")
    return url


def refuse_other_url(place: str | os.PathLike[str]) -> None:
    """Refuse any other URL. Taken for a path, it would put its secrets into records and the names of folders."""
    text = os.fspath(place)
    name = redact_url(text)
    if storage_url(text) or (name == text and _MODEL_HUB.search(text)):
        return
    if name != text or _OTHER_URL.match(text):
        raise UsageError(
            f"{name}: is a URL, and only those of s3:// and gs:// stand for files. Download it and give the path. "
            "A stream is read by `predict --timeline`."
        )


class _UrlPath(_SystemPath):
    def __str__(self) -> str:
        return storage_url(text := super().__str__()) or text


def as_path(place: str | os.PathLike[str]) -> Path:
    """Return a Path. One that is made from a URL still prints as that URL."""
    refuse_other_url(place)
    return _UrlPath(url) if (url := storage_url(place)) else Path(place).expanduser()
