"""Every task, declared once. QGIS imports this package, so it needs only Python 3.9's library."""

from .change import Change
from .declare import Kind, Parameter, Task
from .finishing import Report, Tidy
from .labelling import Annotate, CheckLabels, ImportLabels, Outline, Suggest
from .mapping import Classify, Demo, Info, Share
from .monitoring import Assess, Cover, Patches, Sample
from .preparing import Chips, Graphs, Height
from .training import Reproduce, SaveJob, Train

TASKS: tuple[type[Task], ...] = (
    *(Demo, Train, Classify, Assess, Info, Share, SaveJob),
    *(Annotate, ImportLabels, Outline, CheckLabels, Suggest),
    *(Chips, Graphs, Height),
    *(Sample, Cover, Patches, Change, Tidy, Report),
    Reproduce,
)

__all__ = ["TASKS", "Kind", "Parameter", "Task"]
