"""Tells a transient failure of object storage, which is worth a retry, from a permanent one.

gcsfs and s3fs have no common errors, and neither need be installed, so theirs are known by what they carry.
"""

import re
from collections.abc import Iterator

from reelwright.io.errors import ReelwrightError

_PERMANENT_ERRORS = (FileNotFoundError, PermissionError, ValueError, ReelwrightError)
_ABOUT_CREDENTIALS = re.compile(r"Credential|Profile|ParamValidation|NoRegion|SSLError|SSO|TokenRetrieval|RefreshError")
_TRANSIENT_STATUSES = {408, 409, 429, 499}
_TRANSIENT_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch", "Throttling"}
"""S3 gives these the status 400."""


def is_transient(error: BaseException) -> bool:
    if not isinstance(error, Exception) or isinstance(error, _PERMANENT_ERRORS):
        return False
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # all that gcsfs keeps of a 403
        return False
    if _ABOUT_CREDENTIALS.search(type(error).__name__):
        return getattr(error, "retryable", False)
    return not any(300 <= status < 500 and status not in _TRANSIENT_STATUSES for status in _statuses(error))


def _statuses(error: Exception) -> Iterator[int]:
    """Yield the HTTP statuses: the code of gcsfs's HttpError, or that of the botocore error behind s3fs's."""
    if str(code := getattr(error, "code", "")).isdecimal():
        yield int(code)
    for candidate in (error, error.__cause__):
        response = getattr(candidate, "response", None)
        if isinstance(response, dict) and response.get("Error", {}).get("Code") not in _TRANSIENT_CODES:
            yield response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
