"""Tells a storage's refusal, which no repeat will change, from a failure that may pass.

gcsfs and s3fs have no common errors, and neither need be installed, so theirs are known by what they carry.
"""

import re
from collections.abc import Iterator

_ABOUT_CREDENTIALS = re.compile(r"Credential|Profile|ParamValidation|NoRegion|SSLError|SSO|TokenRetrieval|RefreshError")
_PASSING_STATUSES = {408, 409, 429, 499}
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch", "Throttling"}
"""S3 gives these the status 400."""


def is_refusal(error: Exception) -> bool:
    if isinstance(error, PermissionError | ValueError):
        return True
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # all that gcsfs keeps of a 403
        return True
    if _ABOUT_CREDENTIALS.search(type(error).__name__):
        return not getattr(error, "retryable", False)
    return any(300 <= status < 500 and status not in _PASSING_STATUSES for status in _statuses(error))


def _statuses(error: Exception) -> Iterator[int]:
    """gcsfs's HttpError has a code. s3fs raises an OSError from botocore's error, which has the response."""
    if str(code := getattr(error, "code", "")).isdecimal():
        yield int(code)
    for one in (error, error.__cause__):
        response = getattr(one, "response", None)
        if isinstance(response, dict) and response.get("Error", {}).get("Code") not in _PASSING_CODES:
            yield response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
