"""Object storage through stand-ins: which errors are repeated, and what an uploaded shard leaves on the disk."""

import errno
from types import SimpleNamespace

import pytest

import reelwright as rw
from reelwright.data.packs.shards import finished_shards, write_placeholder
from reelwright.io import remote


class HttpError(Exception):
    """As gcsfs raises it."""

    def __init__(self, code):
        self.code = code


class RefreshError(Exception):
    """As google-auth raises it."""

    def __init__(self, retryable):
        self.retryable = retryable


def from_s3(code, status):
    translate = pytest.importorskip("s3fs.errors").translate_boto_error
    response = {"Error": {"Code": code, "Message": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return translate(pytest.importorskip("botocore.exceptions").ClientError(response, "GetObject"))


@pytest.mark.parametrize(
    ("fault", "repeated"),
    [
        (OSError("Forbidden: b/bucket/o\nThe caller does not have storage.objects.list access."), False),
        (HttpError(401), False),
        (RefreshError(retryable=False), False),
        (("InvalidToken", 400), False),
        (("PermanentRedirect", 301), False),
        (("AccessDenied", 403), False),
        (HttpError(429), True),
        (HttpError("503"), True),
        (RefreshError(retryable=True), True),
        (("RequestTimeout", 400), True),
        (("SlowDown", 503), True),
        (OSError(errno.ECONNRESET, "Connection reset by peer"), True),
    ],
)
def test_a_refusal_is_told_at_once_and_a_passing_failure_is_repeated(monkeypatch, fault, repeated):
    faults = [from_s3(*fault) if isinstance(fault, tuple) else fault]

    def cat_file(url):
        if faults:
            raise faults.pop()
        return b"data"

    monkeypatch.setattr(remote, "_client", lambda url: SimpleNamespace(cat_file=cat_file))
    monkeypatch.setattr(remote.time, "sleep", lambda seconds: None)
    if repeated:
        assert remote.read("gs://bucket/a") == b"data"
    else:
        with pytest.raises(remote.StorageError, match=r"cannot be used .* Check the credentials"):
            remote.read("gs://bucket/a")


def test_an_uploaded_shard_needs_no_sparse_file(numbered, tmp_path):
    rw.pack(numbered / "a", tmp_path / "pack")
    (shard,) = finished_shards(tmp_path / "pack")
    write_placeholder(shard.path, shard.record["bytes"])
    assert shard.path.stat().st_size < 64
    assert [one.path for one in finished_shards(tmp_path / "pack")] == [shard.path]
    write_placeholder(shard.path, shard.record["bytes"] - 1)  # the stored one was cut short
    assert finished_shards(tmp_path / "pack") == []


def test_retries_are_timed_from_the_first_failure_and_warn_once(monkeypatch, capsys):
    waits = []

    def put_file(source, url):
        if not waits:
            waits.append(10 * remote.RETRY_SECONDS)  # a long upload
        raise ConnectionResetError("reset by peer")

    monkeypatch.setattr(remote, "_client", lambda url: SimpleNamespace(put_file=put_file))
    monkeypatch.setattr(remote.time, "sleep", waits.append)
    monkeypatch.setattr(remote.time, "monotonic", lambda: sum(waits))
    with pytest.raises(remote.StorageError, match=r"has failed for 120 s \(reset by peer\)"):
        remote.upload("file", "s3://bucket/a")
    assert waits[1:7] == [0.25, 0.5, 1, 2, 4, 4]
    assert sum(waits[1:]) == pytest.approx(remote.RETRY_SECONDS, abs=4)
    assert capsys.readouterr().err.count("Trying again") == 1
