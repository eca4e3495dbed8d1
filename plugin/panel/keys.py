"""The panel's keys. They work wherever the focus is, except in a field of text."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import QgsVectorLayer
from qgis.PyQt.QtGui import QKeySequence
from qgis.PyQt.QtWidgets import QShortcut

from .legend import KEYS
from .outlining import Outlining
from .results import Results
from .review import Review
from .work import Attempt


class Keys:
    def __init__(
        self, iface: Any, outlining: Outlining, review: Review, results: Results, attempt: Attempt
    ) -> None:
        self.iface = iface
        form = self.form = review.form
        self.outlining, self.review, self.results = outlining, review, results
        self.checking = results.checking

        def key(name: str, action: Callable[[], object]) -> QShortcut:
            shortcut = QShortcut(QKeySequence(name), form)
            shortcut.activated.connect(lambda: attempt(action))
            return shortcut

        self._for_classes = [key(name, partial(self._pick, at)) for at, name in enumerate(KEYS)]
        self._hide, self._doubt = key("H", form.hide_map.click), key("U", form.doubt.click)
        self._for_accepting = [key(name, self._accept) for name in ("Return", "Enter")]
        self._stop, self._flip = key("Escape", self._escape), key("F", form.flip.click)
        self._skip, self._undo = key("N", self._go_on), key("Ctrl+Z", self._take_back)
        self._back = key("Backspace", partial(self.checking.step, -1))

    def enable(self) -> None:
        """Only those that have a use now, so that QGIS keeps the rest."""
        form, is_checking = self.form, self.checking.is_on
        is_labelling = form.layer is not None and not form.shows_results
        has_classes = is_labelling or (form.shows_results and form.results.chosen is not None)
        is_asking = bool(self.review.waiting or self.outlining.draft)
        # QGIS undoes only in the selected layer, and has no use for the key on a raster.
        is_vector = isinstance(self.iface.activeLayer(), QgsVectorLayer)
        for keys, has_use in (
            (self._for_classes, has_classes),
            ([self._hide], has_classes and not is_checking),
            ([self._doubt], is_labelling),
            (self._for_accepting, is_asking),
            ([self._stop], is_asking or is_checking),
            ([self._flip], form.flip.isEnabled()),
            ([self._skip], bool(self.review.waiting) or is_checking),
            ([self._back], is_checking),
            ([self._undo], (is_labelling or is_checking) and not is_vector),
        ):
            for key in keys:
                key.setEnabled(has_use)

    def _pick(self, position: int) -> None:
        self.outlining.keep()
        if self.form.shows_results:
            self.results.pick(position)
        elif self.form.choose(position):
            self.review.answer(self.form.chosen or "")

    def _take_back(self) -> None:
        if self.checking.is_on:
            self.checking.step(-1)
        else:
            self.form.undo.click()

    def _go_on(self) -> None:
        if self.checking.is_on:
            self.checking.step(1)
        else:
            self.review.skip()

    def _accept(self) -> None:
        if self.outlining.draft:
            self.outlining.keep()
        else:
            self.review.accept()

    def _escape(self) -> None:
        if self.outlining.draft:
            self.outlining.discard()
        else:
            self.review.end()
            self.checking.end()
