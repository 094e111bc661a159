"""One self-contained HTML page of text, tables and figures."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import pandas as pd


@dataclass(frozen=True)
class Section:
    """A heading with paragraphs, then a table and a picture if there are any."""

    heading: str
    paragraphs: Sequence[str] = ()
    table: pd.DataFrame | None = None
    png: bytes | None = None


def render_report(title: str, sections: Sequence[Section], banner: str = "") -> str:
    """The page. Every string is escaped, and it loads nothing from elsewhere."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("physio_ext.evaluation"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.get_template("report.html")
    return template.render(title=title, sections=sections, banner=banner)
