"""Reads --classes: the names of a zero-shot classifier's classes, and the phrase that describes each."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from reelwright.config.types import Expected
from reelwright.io.errors import UsageError

EXAMPLE = '--classes "a dog running,an empty room"'


def parse_classes(value: Any) -> dict[str, str]:
    """Return each class's phrase by its name. Only text is split: the items of a list or a dict are taken whole."""
    if isinstance(value, str):
        pairs = [_name_and_phrase(entry) for entry in re.split(r"(?<!\\),", value)]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [(phrase, phrase) for phrase in value] if isinstance(value, Iterable) else [(value, value)]
    if not all(isinstance(text, str) for pair in pairs for text in pair):
        raise UsageError(f"--classes is {value!r}. Give phrases as text, in a list, or in a dict by their names.")
    pairs = [(name.strip(), phrase.strip()) for name, phrase in pairs]
    for place, pair in enumerate(pairs, 1):
        if not all(pair):
            raise UsageError(f"Entry {place} of --classes is empty. Give each as PHRASE or NAME=PHRASE: {EXAMPLE}.")
    if len(pairs) < 2:
        raise UsageError(
            "--classes needs two classes or more, as the model only says which fits best. "
            f"Add a phrase for what the videos show otherwise: {EXAMPLE}."
        )
    for texts in zip(*pairs, strict=True):
        if (repeated := _first_repeat(texts)) is not None:
            raise UsageError(f"--classes has {repeated!r} twice. Give each class a name and a phrase of its own.")
    return dict(pairs)


def phrases_of_labels(source: str, labels: Iterable[str]) -> dict[str, str]:
    """Turn labels such as `sit_down` and `SitDown` into the words `sit down`."""
    phrases = {label: _as_words(label) for label in labels}
    if len(phrases) < 2 or _first_repeat(phrases.values()) is not None:
        raise UsageError(
            f"{source}: its labels do not make two or more classes that each have words of their own. "
            "Give --classes as LABEL=PHRASE,LABEL=PHRASE."
        )
    return phrases


def _as_words(label: str) -> str:
    return " ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", label).lower().split()) or label


def _name_and_phrase(entry: str) -> tuple[str, str]:
    parts = [re.sub(r"\\([,=])", r"\1", part) for part in re.split(r"(?<!\\)=", entry, maxsplit=1)]
    return parts[0], parts[-1]


def _first_repeat(texts: Iterable[str]) -> str | None:
    """Return the first text that repeats an earlier one. The tokenizer sees neither letter case nor spacing."""
    # Imported late, as it loads PyAV, which --help and `compare` do not need.
    from reelwright.data.sources.spelling import spelling_key

    seen = set()
    for text in texts:
        if (key := " ".join(spelling_key(text).split())) in seen:
            return text
        seen.add(key)
    return None


Phrases = Annotated[
    dict[str, str], BeforeValidator(parse_classes), Expected("two or more phrases, with commas between")
]
