"""Parses the XML that annotation tools write. No external entity is fetched."""

from pathlib import Path
from xml.etree import ElementTree

from reelwright.io.errors import ReelwrightError

Element = ElementTree.Element


def parse_xml(path: Path, text: str, root_tag: str, tool: str) -> Element:
    try:
        document = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        line = error.position[0] + text[: len(text) - len(text.lstrip())].count("\n")
        cause = str(error).partition(":")[0]
        raise ReelwrightError(f"{path}, line {line}: is not valid XML ({cause}). Save it again from {tool}.") from error
    if document.tag != root_tag:
        raise ReelwrightError(f"{path}: is XML, but has no {root_tag}. Give the file that {tool} saved.")
    return document
