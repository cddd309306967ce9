"""Renders plots as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_PANELS = (
    ("Loss", {"loss": "training", "val_loss": "validation"}),
    ("Clip accuracy", {"accuracy": "training", "val_accuracy": "validation"}),
    ("Learning rate", {"lr": "training"}),
)
_COLOURS = {"training": "#2563eb", "validation": "#ea580c"}


def curves(records: Sequence[Mapping[str, Any]]) -> bytes:
    """Plot the loss, the clip accuracy and the learning rate by step, with a line for each fit."""
    figure = Figure(figsize=(11, 3), layout="constrained")
    fits = list(dict.fromkeys(record["fit"] for record in records))
    panels = [panel for panel in _PANELS if "accuracy" not in panel[1] or any("accuracy" in one for one in records)]
    for axes, (title, series) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for key, name in series.items():
            label: str | None = name
            for fit in fits:
                points = [(r["step"], r[key]) for r in records if r["fit"] == fit and r.get(key) is not None]
                if points:
                    marker = "." if len(points) < 15 else ""
                    style: dict[str, Any] = {"color": _COLOURS[name], "alpha": 1 if len(fits) == 1 else 0.6}
                    axes.plot(*zip(*points, strict=True), marker=marker, linewidth=1.2, label=label, **style)
                    label = None
        axes.set(title=title, xlabel="step", ylim=(0, 1.02) if "accuracy" in series else (0, None))
        style_axes(axes)
        if len(series) > 1 and axes.lines:
            axes.legend(frameon=False)
    return as_svg(figure)


def style_axes(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return buffer.getvalue()
