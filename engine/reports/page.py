"""Fill a template, with every value escaped and every picture inside the file."""

import base64
import io
import os
import warnings
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from .. import __version__
from ..evaluation.metrics import HEADLINE, weakest_classes
from ..geo.legend import Legend
from ..tasks.declare import INPUTS, Task

_JPEG = {"quality": 85, "subsampling": 0}  # a small patch keeps its colour


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def as_png(figure: Figure) -> bytes:
    return _saved(figure, format="png", metadata={"Software": None})


def _as_jpeg(figure: Figure) -> bytes:
    return _saved(figure, format="jpeg", pil_kwargs=_JPEG)


def _saved(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        figure.savefig(buffer, **options)
    return buffer.getvalue()


def _inline(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def without_folders(notes: list[str], job: Task) -> list[str]:
    """The report is handed on, and a path can name a person."""
    folders = {folder for _, path in job.paths(INPUTS) for folder in path.parents[:-1]}
    for folder in sorted(map(str, folders), key=len, reverse=True):
        notes = [note.replace(folder + os.sep, "") for note in notes]
    return notes


def write_page(path: Path, template: str, legend: Legend, **values: Any) -> None:
    """In a template, the filters `title` and `colour` look a class's name up in the legend."""
    titles, colours = legend.title_by_name, dict(zip(legend.names, legend.colours, strict=True))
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
        "picture": lambda figure: _inline("png", as_png(figure)),
        "photo": lambda figure: _inline("jpeg", _as_jpeg(figure)),
        "weakest": lambda figures: weakest_classes(figures, titles),
        "title": lambda name: titles.get(name, name),
        "colour": lambda name: colours.get(name, "#ffffff"),
        "latin": dict(zip(legend.names, legend.latin, strict=False)).get,
    }
    page = environment.get_template(template).render(
        version=__version__, headline=HEADLINE, legend=legend, **values
    )
    path.write_text(page, encoding="utf-8")
