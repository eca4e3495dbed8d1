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
from .review import Review
from .work import Attempt


class Keys:
    def __init__(self, iface: Any, outlining: Outlining, review: Review, attempt: Attempt) -> None:
        self.iface = iface
        form = self.form = review.form
        self.outlining, self.review = outlining, review

        def key(name: str, action: Callable[[], object]) -> QShortcut:
            shortcut = QShortcut(QKeySequence(name), form)
            shortcut.activated.connect(lambda: attempt(action))
            return shortcut

        self._for_labels = [key(name, partial(self._pick, at)) for at, name in enumerate(KEYS)]
        self._for_labels += [key("H", form.hide_map.click), key("U", form.doubt.click)]
        self._for_answers = [key(name, self._accept) for name in ("Return", "Enter")]
        self._for_answers.append(key("Escape", self._escape))
        self._flip = key("F", form.flip.click)
        self._skip, self._undo = key("N", review.skip), key("Ctrl+Z", form.undo.click)

    def enable(self) -> None:
        """Only those that have a use now, so that QGIS keeps the rest."""
        for key in self._for_labels:
            key.setEnabled(self.form.layer is not None)
        for key in self._for_answers:
            key.setEnabled(bool(self.review.waiting or self.outlining.draft))
        self._flip.setEnabled(self.form.flip.isEnabled())
        self._skip.setEnabled(bool(self.review.waiting))
        # QGIS undoes only in the selected layer, and has no use for the key on a raster.
        is_vector = isinstance(self.iface.activeLayer(), QgsVectorLayer)
        self._undo.setEnabled(self.form.layer is not None and not is_vector)

    def _pick(self, position: int) -> None:
        self.outlining.keep()
        if self.form.choose(position):
            self.review.answer(self.form.chosen or "")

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
