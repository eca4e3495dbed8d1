"""Step through suggested places or the labels' problems, with one key for each."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from qgis.core import Qgis, QgsGeometry, QgsRectangle
from qgis.gui import QgsMapCanvas

from ...engine.tasks.names import SUGGESTED
from ..styles import legend_of
from . import editing
from .brush import rubber_band
from .form import Form
from .link import Message

_VIEW_PER_PLACE, _VIEW_PER_PROBLEM = 9, 3  # how much of the surroundings shows
_LEAST_VIEW_PIXELS = 80  # of the image


class Step(NamedTuple):
    place: QgsGeometry  # in the image's CRS
    margin: float
    question: str
    accept: Callable[[], None] | None  # for Enter
    answer: Callable[[str], None] | None  # for a class's key


class Review:
    """It is under way while steps are `waiting`. The map is hidden, and the view then put back."""

    def __init__(self, canvas: QgsMapCanvas, form: Form, say: Callable[[str], None]) -> None:
        self.canvas, self.form, self.say = canvas, form, say
        self.waiting: list[Step] = []
        self._edits: list[tuple[int, list[Step]]] = []  # the undo stack's index, and what waited
        self.frame = rubber_band(canvas, "yellow", 2)
        self._noun, self._ending, self._total = "", "", 0
        self._view, self._was_hidden = QgsRectangle(), False

    def of_places(self, answer: Message) -> None:
        image, _, labels = self.form.choices()
        steps, titles = [], {entry.name: entry.title for entry in legend_of(labels)}
        for place in answer["places"]:
            square = QgsGeometry.fromWkt(place["wkt"])
            label = partial(editing.add_label, labels, square, image.crs(), origin=SUGGESTED)
            likely, second = (titles.get(place[key], place[key]) for key in ("likely", "second"))
            question = (
                f"{likely}? Or else {second}. Enter accepts, a number key picks the class, N "
                "skips a mixed place, and Esc stops."
            )
            accept = partial(label, place["likely"])
            steps.append(Step(square, _VIEW_PER_PLACE, question, accept, label))
        self._start("Place", steps, "Press Suggest again for places that suit the new labels.")

    def of_problems(self, answer: Message) -> None:
        labels, apart = self.form.layer, answer["apart"]
        steps = []
        for problem in answer["problems"]:
            fix = problem["fix"]
            keys = f"Enter: {fix['text']}. N leaves it" if fix else "N goes on"
            relabel = partial(_relabel, labels, problem["feature"])
            steps.append(
                Step(
                    QgsGeometry.fromWkt(problem["wkt"] or ""),
                    _VIEW_PER_PROBLEM,
                    f"This label {problem['text']} {keys}, and Esc stops.",
                    fix and partial(editing.apply_fix, labels, fix),
                    relabel if problem["kind"] in ("empty", "spelling", "disputed") else None,
                )
            )
        ending = f"Check found {len(steps) or 'no'} problem{'' if len(steps) == 1 else 's'}."
        if apart:
            ending += f" Labels count as separate stands where they lie over {apart} apart."
        self._start("Problem", steps, ending)

    def accept(self) -> None:
        if self.waiting:
            self._edit(self.waiting[0].accept or (lambda: None))

    def answer(self, name: str) -> None:
        if self.waiting and (action := self.waiting[0].answer):
            self._edit(partial(action, name))

    def follow_undo(self) -> None:
        """Go back to a step whose answer was undone."""
        while (
            self.waiting
            and self._edits
            and self.form.layer.undoStack().index() < self._edits[-1][0]
        ):
            self.waiting = self._edits.pop()[1]
            self._ask()

    def _edit(self, action: Callable[[], None]) -> None:
        stack = self.form.layer.undoStack()
        before = stack.index()
        action()
        if stack.index() > before:
            self._edits.append((stack.index(), list(self.waiting)))
        self.skip()

    def skip(self) -> None:
        if len(self.waiting) > 1:
            self.waiting.pop(0)
            self._ask()
        else:
            self.end()

    def end(self, *, goes_back: bool = True) -> None:
        if self.waiting:
            self.waiting = []
            self.frame.reset(Qgis.GeometryType.Polygon)
            self.form.hide_map.setChecked(self._was_hidden)
            if goes_back:
                self._look_at(self._view)
            edits = f"You made {len(self._edits)} change(s). " if self._edits else ""
            self.say(edits + self._ending)

    def close(self) -> None:
        self.end()
        self.canvas.scene().removeItem(self.frame)

    def _start(self, noun: str, steps: list[Step], ending: str) -> None:
        self.end()
        if not steps:
            self.say(ending)
            return
        self.waiting, self._noun, self._ending, self._total = steps, noun, ending, len(steps)
        self._edits = []
        self._view, self._was_hidden = self.canvas.extent(), self.form.hide_map.isChecked()
        self.form.hide_map.setChecked(True)
        self.canvas.setFocus()
        self._ask()

    def _ask(self) -> None:
        step, image = self.waiting[0], self.form.image.currentLayer()
        self.frame.setToGeometry(step.place, image.crs())
        if not step.place.isEmpty():
            view = step.place.boundingBox()
            view.scale(step.margin)
            least = _LEAST_VIEW_PIXELS * image.rasterUnitsPerPixelX()
            view.combineExtentWith(QgsRectangle.fromCenterAndSize(view.center(), least, least))
            self._look_at(self.canvas.mapSettings().layerExtentToOutputExtent(image, view))
        number = self._total - len(self.waiting) + 1
        self.say(f"{self._noun} {number} of {self._total}: {step.question}")

    def _look_at(self, extent: QgsRectangle) -> None:
        self.canvas.setExtent(extent)
        self.canvas.refresh()


def _relabel(labels: Any, feature: int, name: str) -> None:
    fix = {"action": "relabel", "text": f"Make it '{name}'", "feature": feature, "value": name}
    editing.apply_fix(labels, fix)
