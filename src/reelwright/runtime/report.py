"""Renders a run's report, as one HTML page that needs no other file, no network and no script."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from reelwright.data.checks.findings import group_findings
from reelwright.io.errors import Problem
from reelwright.runtime.run_record import RunRecord

_HERE = Path(__file__).parent


def render(template: Path, **values: Any) -> Markup:
    """Fill a Jinja template, with every value escaped."""
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    pages.filters["percent"] = lambda share: "n/a" if share is None else f"{share:.1%}"
    pages.filters["figure"] = lambda value: "n/a" if value is None else f"{value:.4g}"
    return Markup(pages.get_template(template.name).render(**values))


def default_sections(metrics: dict[str, Any], curves: bytes) -> Markup:
    """Return a card for each number among the metrics, and the training curves."""
    numbers = {name: value for name, value in metrics.items() if isinstance(value, float)}
    return render(_HERE / "sections.html.jinja", numbers=numbers, curves=curves)


def report_page(
    title: str, protocol: str, record: RunRecord, findings: list[Problem], sections: Markup, facts: dict[str, str]
) -> str:
    """Return the whole page, with a task's own sections below the cautions."""
    warnings = group_findings(problem for problem in findings if problem.severity == "warning")
    values = {"cautions": record.cautions, "skipped": record.skipped, "findings": warnings, "facts": facts}
    return render(_HERE / "page.html.jinja", title=title, protocol=protocol, sections=sections, **values)
