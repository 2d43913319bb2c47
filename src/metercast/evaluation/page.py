"""The shell of every report: one HTML file with its styles, script and data inside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2

from metercast.evaluation.text import to_json

Figure = Mapping[str, Any]
"""A Plotly figure as plain data: `{"data": [...], "layout": {...}}`. Arrays may be NumPy's."""


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure
    note: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Picker:
    """One wide chart, with a menu that chooses among named figures."""

    title: str
    figures: Sequence[tuple[str, Figure]]
    note: str = ""


@dataclass(frozen=True)
class Table:
    """Text cells: the first `labels` columns to the left, figures to the right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    labels: int = 1


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Chart | Picker | Table]
    text: str = ""


def render_page(title: str, summary: str, sections: Sequence[Section], tiles: Sequence[tuple[str, str]] = ()) -> str:
    """The page's HTML. `tiles` are headline (figure, caption) pairs.

    All text is escaped. Plotly reads some tags inside a figure, so pass users' text there through `html.escape`.
    """
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("metercast.evaluation"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.policies.update({"json.dumps_function": to_json, "json.dumps_kwargs": {}})
    plotly = resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")
    return templates.get_template("page.html").render(
        title=title, summary=summary, sections=sections, tiles=tiles, plotly=plotly
    )
