"""Fill a template, with every value escaped and every picture inside the file."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from .. import __version__
from ..evaluation.metrics import HEADLINE, weakest_classes


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda share: "n/a" if share is None else f"{share:.1%}",
        "count": lambda number: "n/a" if number is None else f"{number:,.0f}",
        "picture": lambda figure: (
            "data:image/png;base64," + base64.b64encode(as_png(figure)).decode()
        ),
        "weakest": weakest_classes,
    }
    page = environment.get_template(template).render(
        version=__version__, headline=HEADLINE, **values
    )
    path.write_text(page, encoding="utf-8")
