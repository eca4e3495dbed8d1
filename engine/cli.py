"""The command line, built from the task declarations."""

import atexit
import gc
import io
import json
import os
import signal
import sys
from typing import Any

import click
from click.core import ParameterSource

from . import __version__
from .errors import CallunaError, listing
from .runtime import progress
from .tasks import TASKS, Kind, Parameter, Task
from .tasks.declare import INPUTS, OUTPUTS

CANCELLED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def _to_click(parameter: Parameter) -> click.Parameter:
    if parameter.positional:
        choices = click.Choice(parameter.choices) if parameter.choices else None
        return click.Argument([parameter.name], type=choices, required=parameter.required)
    kind: Any = {Kind.INTEGER: int, Kind.NUMBER: float, Kind.FLAG: bool}.get(parameter.kind, str)
    return click.Option(
        [parameter.flag],
        type=click.Choice(parameter.choices) if parameter.choices else kind,
        metavar="PATH" if parameter.kind in INPUTS + OUTPUTS else None,
        is_flag=parameter.kind is Kind.FLAG,
        # Otherwise click would keep only the last of several values.
        multiple=True,
        default=[parameter.default] if parameter.default else [],
        show_default=bool(parameter.default),
        help=parameter.help
        + " May be repeated." * parameter.many
        + " [required]" * parameter.required,
    )


def _single_values(task: type[Task], given: dict[str, Any]) -> dict[str, Any]:
    """Unpack each option that takes one value, and refuse one that was given several."""
    options = dict(given)
    for parameter in task.parameters():
        if parameter.name in given and not (parameter.many or parameter.positional):
            first, *others = dict.fromkeys(given[parameter.name])
            if others:
                remedy = "Keep one."
                if parameter.kind is Kind.RASTER:
                    remedy = "Join tiles or bands first (Raster > Miscellaneous > Build Virtual "
                    remedy += "Raster, or gdalbuildvrt)."
                raise CallunaError(
                    f"{parameter.flag} takes one value, but was given "
                    f"{listing([first, *others])}. {remedy}"
                )
            options[parameter.name] = first
    return options


def command(task: type[Task]) -> click.Command:
    def run(as_json: bool, events: bool, **options: Any) -> None:
        source = click.get_current_context().get_parameter_source
        given = {k: v for k, v in options.items() if source(k) is not ParameterSource.DEFAULT}
        _run(task, given, as_json=as_json, events=events)

    extras = [
        click.Option(
            ["--json", "as_json"], is_flag=True, help="Print the result as one JSON object."
        ),
        click.Option(["--events"], is_flag=True, hidden=True),  # JSON lines, for the QGIS plugin
    ]
    return click.Command(
        task.name,
        callback=run,
        params=[*map(_to_click, task.parameters()), *extras],
        help=task.help(),
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def _run(task: type[Task], options: dict[str, Any], *, as_json: bool, events: bool) -> None:
    from .runtime.listeners import Bars, JsonLines  # tqdm would double the time that --help takes

    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a letter of a class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    listener = JsonLines() if events else Bars()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that drafts are removed
    try:
        with progress.listening(listener), progress.recording() as heard:
            result = task.create(**_single_values(task, options)).run()
    except KeyboardInterrupt:
        listener.fail("Cancelled.")
        sys.exit(CANCELLED)
    except CallunaError as error:
        listener.fail(str(error))
        sys.exit(1)
    except OSError as error:
        listener.fail(f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.")
        sys.exit(1)
    if not result:  # a rank other than the first
        return
    result["warnings"] = heard.warnings
    if isinstance(listener, JsonLines):
        listener.send("result", result=result)
    else:
        click.echo(json.dumps(result) if as_json else result["summary"])


def configure_libraries() -> None:
    """These are read when the libraries load, so they are set before any task imports them."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's threads spin beside torch's
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages: large tensors fault in faster
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    # The libraries' objects live to the end, and searching them for garbage takes about a second.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # torch's optimisers load it, and it would list its leaks
        gc.freeze()


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows, click would take map[1].tif for a pattern, and read map1.tif.
        return super().main(*arguments, **options, windows_expand_args=False)


main = _Commands(
    "calluna",
    {task.name: command(task) for task in TASKS},
    callback=configure_libraries,
    help="Vegetation maps from drone, hyperspectral and LiDAR imagery.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(__version__, prog_name="calluna")(main)
