"""Gives a URL its public name, which has no password, token or key, and may stand in any file or message.

What is a secret cannot be listed, so a parameter is kept only where it is known to be harmless.
"""

import re
from collections import Counter
from collections.abc import Iterable
from urllib.parse import quote

_HIDDEN = "***"

# A Path leaves one slash after the colon, and on Windows makes it a backslash. One letter is a drive.
_START = r"(?<![a-z0-9+])(?!file:)[a-z][a-z0-9+]+:[/\\]+"
_URL = re.compile(rf"({_START})(.*)", re.IGNORECASE | re.DOTALL)
_PASSWORD_WITH_SPACES = r"[^\s/\\@:]+:(?!\d*[/\\\s:.,)])[^\n@]{1,64}@"
_URL_IN_TEXT = re.compile(rf"{_START}(?:{_PASSWORD_WITH_SPACES})?\S*[^\s.,:;)'\"]", re.IGNORECASE)
_HOST = re.compile(r"(?:[\w.-]*|\[[\w:.%]+\])(?::\d{1,5})?(?=[/\\?#]|$)")
_CERTAIN_HOST = re.compile(r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\w:.%]+\])(?::\d{1,5})?(?=[/\\?#]|$)")
_BUCKET = re.compile(r"[\w.-]+(?=[/\\]|$)")
_FIRST_PARAMETER = re.compile(r"[/\\?;][^/\\?@]*=")
_ENDING = re.compile(r"(#url\d+|#[\d.]+-[\d.]*[sf])*$")
"""We add these to a name: a number, or an interval of a recording."""

_HARMLESS_KEY = r"(?:cam|camera|ch|chn|channel|subtype|profile|track|resolution|fps|codec|format|quality|action|v)"
_COMMON_STREAM_NAME = r"(?:live|app|stream|cam|camera|ch|channel|main|sub|video)?[_-]?\d{0,3}"
_HARMLESS_PARAMETER = re.compile(
    rf"{_HARMLESS_KEY}=[\w.-]{{1,16}}|[\w.-]+=(?=\w){_COMMON_STREAM_NAME}(?:\.sdp)?", re.IGNORECASE
)
_SECRET_KEY = re.compile(r"[^=]*(?:pass|pw|pin|key|token|secret|sig|auth|cred|user|login)", re.IGNORECASE)
_PARAMETER_IN_PATH = re.compile(rf"([_&;/\\])(?=(?:{_HARMLESS_KEY}|stream|user(?:name)?|password)=)", re.IGNORECASE)
_FILE_AT_END = re.compile(r"([/\\][^/\\=]+\.(?:mp4|mov|mkv|avi|webm|flv|ts|m3u8|mpd|mjpe?g|sdp))?$", re.IGNORECASE)
_AFTER_SECRET_WORD = re.compile(r"([/\\](?:password|passwd|pwd|token|secret|(?:api_?|stream_?)?key)[/\\])[^/\\]+", re.I)
_LONG_WORD = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[a-z0-9]{16,}", re.IGNORECASE)
_HOSTS_OF_COMMITS = ("raw.githubusercontent.com", "huggingface.co")
"""Their paths hold a commit's hash, which looks like a key."""


def redact_url(url: str) -> str:
    """Return the URL without its secrets. Anything else, and a URL that has none, comes back as it is."""
    if not (found := _URL.fullmatch(url)):
        return url
    start = found[1]
    scheme = start.partition(":")[0].lower()
    ending = _search(_ENDING, found[2])
    rest = found[2].removesuffix(ending)
    if scheme in ("s3", "gs"):
        public = _public_object(rest)
    elif (address := _without_user(rest)) is None:
        public = _HIDDEN
    else:
        public = _public_address(address, scheme)
    return url if public == rest else f"{start.partition(':')[0]}://{public}{ending}"


def redact_urls(urls: Iterable[str]) -> list[str]:
    """Return each URL's public name. Those that differ only in a secret get a number, so that they stay apart."""
    listed = list(urls)
    names = {url: redact_url(url) for url in listed}
    sharing = Counter(names.values())
    numbered = Counter[str]()
    for url, name in names.items():
        if sharing[name] > 1 and name != url:
            numbered[name] += 1
            names[url] = f"{name}#url{numbered[name]}"
    return [names[url] for url in listed]


def redact_text(text: str) -> str:
    """Give each URL its public name, in a text that another library or the user wrote."""
    if not may_hold_url(text):
        return text
    return _URL_IN_TEXT.sub(lambda found: redact_url(found[0]), text)


def may_hold_url(text: str) -> bool:
    """Test quickly for a URL, which spares long lists the patterns."""
    return ":/" in text or ":\\" in text


def quote_password(url: str) -> str:
    """Quote a password that was typed with a slash, a question mark or a hash in it, as FFmpeg needs."""
    start, _, rest = url.partition("://")
    address = _without_user(rest)
    if not address or ":" not in (user := rest.removesuffix(address)):
        return url
    standard_host = re.split(r"[/?#]", rest)[0].rpartition("@")[2]
    return url if _CERTAIN_HOST.match(standard_host) else f"{start}://{quote(user[:-1], safe=':%')}@{address}"


def _search(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.search(text)
    return found[0] if found else ""


def _without_user(rest: str) -> str | None:
    """Return what follows the user and password, which may hold any character, or None if their end is unclear."""
    parameter = _FIRST_PARAMETER.search(rest)
    parameters_start = parameter.start() if parameter else len(rest)
    # An @ among the parameters may belong to a value, or end a password that only looks like parameters.
    starts = {rest.rfind("@", 0, parameters_start) + 1, rest.rfind("@") + 1}
    if (host := _CERTAIN_HOST.match(rest)) and not re.fullmatch(r".*[a-z].*:\d+", host[0], re.IGNORECASE):
        starts = {0}  # no user has such a name
    possible = [rest[start:] for start in starts if _HOST.match(rest, start)]
    return possible[0] if len(possible) == 1 else None


def _public_object(rest: str) -> str:
    """Redact a bucket and a key. The key is a file name, in which an @ or a ? may stand."""
    address = rest if _BUCKET.match(rest) else rest.rpartition("@")[2]
    return re.sub(r"\?[\w.-]+=.*", "", address, flags=re.DOTALL) if _BUCKET.match(address) else _HIDDEN


def _public_address(address: str, scheme: str) -> str:
    host = _search(_HOST, address)
    path, _, query = address.removeprefix(host).partition("#")[0].partition("?")
    kept = "&".join(filter(_is_harmless, query.split("&")))
    if scheme.startswith("rtmp"):
        path = _without_stream_key(path)
    elif host not in _HOSTS_OF_COMMITS:
        path = _public_path(path)
    return host + path + (f"?{kept}" if kept else "")


def _without_stream_key(path: str) -> str:
    parts = re.split(r"[/\\]", path)
    return "/".join(part if re.fullmatch(_COMMON_STREAM_NAME, part, re.IGNORECASE) else _HIDDEN for part in parts)


def _public_path(path: str) -> str:
    file = _search(_FILE_AT_END, path) if "=" in path else ""
    parts = _PARAMETER_IN_PATH.split(path.removesuffix(file))
    path = "".join(part if _is_harmless(part) else _without_value(part) for part in parts) + file
    path = _AFTER_SECRET_WORD.sub(rf"\1{_HIDDEN}", path)
    return _LONG_WORD.sub(lambda word: _HIDDEN if _looks_random(word[0]) else word[0], path)


def _without_value(part: str) -> str:
    key, equals, _ = part.partition("=")
    return f"{key}={_HIDDEN}" if equals else part


def _is_harmless(parameter: str) -> bool:
    return bool(_HARMLESS_PARAMETER.fullmatch(parameter)) and not _SECRET_KEY.match(parameter)


def _looks_random(word: str) -> bool:
    """Tell a key from a name or a date, by how often it changes between digits, capitals and small letters."""
    is_hexadecimal = not word.isdecimal() and not word.lower().strip("0123456789abcdef-")
    return is_hexadecimal or len(re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+", word)) > 5
