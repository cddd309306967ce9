"""Reads and writes object storage through fsspec, and retries each request that may yet succeed."""

import errno
import functools
import io
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import tenacity

from reelwright.io.errors import ReelwrightError
from reelwright.io.extras import import_extra
from reelwright.io.files import atomic_path
from reelwright.io.processes import heartbeat
from reelwright.io.progress import replace_in_messages, warn
from reelwright.io.redaction import redact_text
from reelwright.io.urls import CREDENTIALS_REMEDIES, storage_url

Result = TypeVar("Result")

RETRY_SECONDS = 120.0
"""This is longer than a server takes to restart."""

_REQUEST_BYTES = 16 * 2**20
# A forked child cannot use its parent's client, and must not close it either.
_clients: dict[tuple[int, str], Any] = {}
_PERMANENT_ERRORS = (FileNotFoundError, PermissionError, ValueError, ReelwrightError)
_ABOUT_CREDENTIALS = re.compile(r"Credential|Profile|ParamValidation|NoRegion|SSLError|SSO|TokenRetrieval|RefreshError")
_TRANSIENT_STATUSES = {408, 409, 429, 499}
_TRANSIENT_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch", "Throttling"}
"""S3 gives these the status 400."""


class StorageError(ReelwrightError):
    """The storage is away or refuses. No video is to blame, so --skip-bad skips nothing for it."""


@dataclass(frozen=True, slots=True)
class RemoteObject:
    """One version of one object."""

    url: str
    size: int
    version: str

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)

        def send(client: Any) -> bytes:
            data = bytes(client.cat_file(self.url, start=start, end=end))
            if len(data) != end - start:
                self.require_unchanged()
                raise ConnectionError("its answer was cut short")
            return data

        return _request(self.url, send) if start < end else b""

    def require_unchanged(self) -> None:
        if stat_object(self.url) != self:
            raise StorageError(f"{self.url}: was changed while it was being read. Run the command again.")

    def download(self, target: Path, start: int = 0, end: int | None = None) -> None:
        """Write these bytes to the target, which appears only if all of them are of this version."""
        end = self.size if end is None else min(end, self.size)
        with atomic_path(target) as partial:
            with partial.open("wb") as file:
                for at in range(start, end, _REQUEST_BYTES):
                    try:
                        data = self.read(at, min(end, at + _REQUEST_BYTES))
                    except FileNotFoundError as error:
                        raise StorageError(
                            f"{self.url}: was removed while it was being read. Run the command again."
                        ) from error
                    file.write(data)
            self.require_unchanged()

    def open(self) -> BinaryIO:
        """Open the object for one pass from start to end, keeping nothing on disk."""
        return io.BufferedReader(SeekableReader(self.size, lambda at, size: self.read(at, at + size)), _REQUEST_BYTES)


class SeekableReader(io.RawIOBase):
    """A file whose bytes come from `read_at(position, max_bytes)`."""

    def __init__(self, size: int, read_at: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._read_at = read_at
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read_at(self._position, len(buffer)) if self._position < self._size else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_REQUEST_BYTES), b""))


def stat_object(url: str) -> RemoteObject | None:
    """Return the object's size and version, or None if there is no such object, as for a folder."""
    info = _request_if_found(url, lambda client: client.info(url))
    return _object_from_info(url, info) if info and info["type"] == "file" else None


def require_object(url: str) -> RemoteObject:
    if (stored := stat_object(url)) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    return stored


def list_folder(url: str) -> dict[str, RemoteObject | None]:
    """List what lies directly in a folder, by name. A subfolder is None."""
    found = _request_if_found(url, lambda client: client.ls(f"{url}/", detail=True)) or []
    named = ((_relative_name(url, info["name"]), info) for info in found)
    return {name: _object_from_info(f"{url}/{name}", i) if i["type"] == "file" else None for name, i in named if name}


def list_recursive(url: str) -> dict[str, RemoteObject]:
    """List the objects at any depth, by their paths from the folder."""
    found = _request_if_found(url, lambda client: client.find(f"{url}/", detail=True)) or {}
    # A name that ends in a slash only marks a folder.
    files = ((_relative_name(url, key), i) for key, i in found.items() if i["type"] == "file" and not key.endswith("/"))
    return {name: _object_from_info(f"{url}/{name}", info) for name, info in files if name}


def read(url: str) -> bytes | None:
    """Read a small object in one request, or return None if there is none."""
    return _request_if_found(url, lambda client: bytes(client.cat_file(url)))


def read_bytes(place: Path) -> bytes:
    """Read a small file from a disk or from object storage."""
    return require_object(url).open().read() if (url := storage_url(place)) else place.read_bytes()


def upload(source: Path, url: str) -> None:
    """Upload a file. The object appears whole or not at all."""
    _request_write(url, lambda client: client.put_file(str(source), url))


def write(url: str, data: bytes) -> None:
    _request_write(url, lambda client: client.pipe_file(url, data))


def remove(url: str) -> None:
    _request_if_found(url, lambda client: client.rm_file(url))


@contextmanager
def show_as_url(url: str, local: Path) -> Iterator[None]:
    """Show the URL in place of its local copy in messages and errors, except where the local disk is full."""
    try:
        with replace_in_messages(str(local), url):
            yield
    except ReelwrightError as error:
        if not isinstance(error.__cause__, OSError) or error.__cause__.errno != errno.ENOSPC:
            error.args = tuple(a.replace(str(local), url) if isinstance(a, str) else a for a in error.args)
        raise


def _request_if_found(url: str, send: Callable[[Any], Result]) -> Result | None:
    with suppress(FileNotFoundError):
        return _request(url, send)
    return None


def _request_write(url: str, send: Callable[[Any], object]) -> None:
    try:
        _request(url, send)
    except FileNotFoundError as error:
        raise StorageError(f"{url}: cannot be written ({error}). Make the bucket, or correct its name.") from error


def _relative_name(url: str, key: str) -> str:
    folder = url.partition("://")[2] + "/"
    name = key.removeprefix(folder).removesuffix("/") if key.startswith(folder) else ""
    # Names become local paths, and a key may hold anything.
    if name and ({"", ".", ".."} & set(name.split("/")) or (os.name == "nt" and re.search(r"[\\:]", name))):
        warn(f"{url}/{name}: is passed over, as no file can have that name. Rename it.")
        return ""
    return name


def _object_from_info(url: str, info: dict[str, Any]) -> RemoteObject:
    version = next((info[key] for key in ("ETag", "generation", "LastModified") if info.get(key)), "")
    return RemoteObject(url, int(info["size"]), str(version).strip('"'))


def _client(url: str) -> Any:
    scheme = url.partition(":")[0]
    if (key := (os.getpid(), scheme)) not in _clients:
        uncached = {"use_listings_cache": False, "skip_instance_cache": True}
        if scheme == "s3":
            # The libraries' own retries would multiply with ours.
            no_retries = {"retries": {"total_max_attempts": 1}}
            client = import_extra("s3fs", "s3", url).S3FileSystem(config_kwargs=no_retries, **uncached)
            client.retries = 1
        else:
            client = import_extra("gcsfs", "gcs", url).GCSFileSystem(**uncached)
        _clients[key] = client
    return _clients[key]


def _request(url: str, send: Callable[[Any], Result]) -> Result:
    """Call `send` with the client, and retry with backoff while the failure is transient."""
    # tenacity's stop_after_delay counts from the start, so a long upload would get no second attempt.
    deadline = functools.cache(lambda: time.monotonic() + RETRY_SECONDS)

    def warn_once(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 3 and state.outcome:
            cause = _describe(state.outcome.exception())
            warn(f"{url}: the storage fails ({cause}). Trying again for up to {RETRY_SECONDS:g} s.")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        wait=tenacity.wait_exponential(0.25, max=4),
        stop=lambda _: deadline() <= time.monotonic(),
        before=lambda _: heartbeat(),
        before_sleep=warn_once,
        reraise=True,
    )
    try:
        return retrying(lambda: send(_client(url)))
    except (FileNotFoundError, ReelwrightError):
        raise
    except Exception as error:  # three libraries lie between us and the socket, each with errors of its own
        # A traceback would show the error, which may quote an endpoint or a proxy with its password.
        origin = error if redact_text(str(error)) == str(error) else None
        cause = _describe(error)
        if not _is_transient(error):
            raise StorageError(f"{url}: cannot be used ({cause}). {CREDENTIALS_REMEDIES[url[:2]]}") from origin
        raise StorageError(
            f"{url}: the storage has failed for {RETRY_SECONDS:g} s ({cause}). Check its address and the "
            "network, and run the same command again: packing and training resume."
        ) from origin


def _describe(error: BaseException | None) -> str:
    return " ".join(redact_text(str(error)).split()).rstrip(".") or type(error).__name__


def _is_transient(error: BaseException) -> bool:
    """Tell whether a retry may help. gcsfs and s3fs are optional and share no errors, so this reads their fields."""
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
