"""Every task, declared once. QGIS imports this package, so it needs only Python 3.9's library."""

from .declare import Kind, Parameter, Task
from .mapping import Assess, Classify, Demo, Info
from .training import Train

TASKS: "tuple[type[Task], ...]" = (Train, Classify, Assess, Info, Demo)

__all__ = ["TASKS", "Kind", "Parameter", "Task"]
