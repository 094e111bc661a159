"""One self-contained HTML page of text, tables and figures."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import pandas as pd


@dataclass(frozen=True)
class Cell:
    """A table's cell with more than plain text."""

    text: str
    detail: str = ""  #: in small print beneath
    style: str = ""  #: "strong", "good" or "bad"


@dataclass(frozen=True)
class Section:
    """A heading with paragraphs, then a table, a picture and small print if there are any."""

    heading: str
    paragraphs: Sequence[str] = ()
    table: pd.DataFrame | None = None
    png: bytes | None = None
    footnotes: Sequence[str] = ()


def render_page(
    title: str,
    sections: Sequence[Section],
    banner: str = "",
    *,
    subtitle: str = "",
    findings: Sequence[Cell] = (),
) -> str:
    """The page. Every string is escaped, and it loads nothing from elsewhere."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("physio_ext.evaluation"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["cell"] = lambda cell: isinstance(cell, Cell)
    return environment.get_template("page.html").render(
        title=title, sections=sections, banner=banner, subtitle=subtitle, findings=findings
    )
