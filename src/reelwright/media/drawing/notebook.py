"""Renders data sets, findings and reports as HTML for a notebook."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from PIL import Image

from reelwright.io.errors import Problem
from reelwright.io.progress import format_counts
from reelwright.media.conversion import Pixels

_MAX_CLASSES = 30
_MAX_FILES = 50
_PICTURE_SIDE = 160


def table_html(facts: Mapping[str, str]) -> str:
    cell = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(text)}</td></tr>" for name, text in facts.items()
    )
    return f"<table>{rows}</table>"


def dataset_html(
    name: str, noun: str, videos: int, classes: Mapping[str, int], previews: Sequence[tuple[str, Pixels | None]]
) -> str:
    figures = "".join(
        f'<figure style="display: inline-block; vertical-align: top; margin: 4px; width: {_PICTURE_SIDE}px">'
        f"{'' if picture is None else _image_html(picture)}<figcaption>{escape(caption)}</figcaption></figure>"
        for caption, picture in previews
    )
    counts = format_counts(classes, _MAX_CLASSES) or "none"
    return table_html({"Data": name, f"{noun.capitalize()}s": f"{videos:,}", "Classes": counts}) + figures


def _image_html(picture: Pixels) -> str:
    image = Image.fromarray(picture)
    buffer = io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(buffer, "JPEG", quality=85)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}">'


def findings_html(name: str, facts: Mapping[str, str], kinds: Sequence[Sequence[Problem]], verdict: str) -> str:
    sections = "".join(
        f"<details><summary><b>{kind[0].severity}</b> {escape(kind[0].code)}: {len(kind):,}</summary><ul>"
        + "".join(f"<li>{escape(str(problem))}</li>" for problem in kind[:_MAX_FILES])
        + ("<li>The others are in <code>.problems</code>.</li>" if len(kind) > _MAX_FILES else "")
        + "</ul></details>"
        for kind in kinds
    )
    return f"{table_html({'Data': name, **facts})}<p>{escape(verdict)}</p>{sections}"


def report_html(report: Path) -> str | None:
    """Embed a report in an iframe, so that its style does not reach the notebook."""
    if not report.exists():
        return None
    page = report.read_text(encoding="utf-8")
    return f'<iframe sandbox srcdoc="{escape(page)}" style="width: 100%; height: 720px; border: 0"></iframe>'
