"""Each task as a plain function: options are keywords, and the result is what --json prints.

>>> from engine import api
>>> api.classify(model_file="site.calluna", image="ortho.tif", out="map.tif")

Warnings are issued as `CallunaWarning`. Other messages go to the logger `calluna`.
"""

import inspect
import logging
import warnings
from collections.abc import Callable
from typing import Any

from .errors import CallunaWarning
from .runtime import progress
from .tasks import TASKS, Task
from .tasks.declare import Result

_LOG = logging.getLogger("calluna")


def _as_function(task: type[Task]) -> Callable[..., Result]:
    def function(**options: Any) -> Result:
        with progress.recording() as heard:
            try:
                return task.create(**options).run() | {"warnings": heard.warnings}
            finally:  # a warning often explains the error that follows it
                for text in heard.messages:
                    _LOG.info(text)
                for text in heard.warnings:
                    warnings.warn(text, CallunaWarning, stacklevel=2)

    function.__name__, function.__doc__ = task.name.replace("-", "_"), task.help()
    function.__signature__ = inspect.signature(task)  # type: ignore[attr-defined]
    return function


_FUNCTIONS = {function.__name__: function for function in map(_as_function, TASKS)}


def __getattr__(name: str) -> Callable[..., Result]:
    if name not in _FUNCTIONS:
        raise AttributeError(f"There is no task '{name}'. The tasks are {', '.join(_FUNCTIONS)}.")
    return _FUNCTIONS[name]


def __dir__() -> list[str]:
    return list(_FUNCTIONS)
