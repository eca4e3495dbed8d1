"""A label layer's classes, which are the categories of its style.

Each edit is one step on the layer's undo stack, together with the labels that it changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsEditorWidgetSetup,
    QgsFeatureRequest,
    QgsFillSymbol,
    QgsProcessingException,
    QgsProject,
    QgsRendererCategory,
    QgsSingleSymbolRenderer,
    QgsVectorLayer,
)
from qgis.PyQt import QtGui, QtWidgets, sip
from qgis.PyQt.QtGui import QColor

from ...engine.geo.colours import distinct_colours
from ...engine.geo.heath import HEATH
from ...engine.tasks.limits import MAX_CLASSES
from ...engine.tasks.names import class_key
from ..choices import class_field
from ..legends import RENAMED
from ..styles import is_class, legend_of
from .editing import class_value, edit_step, text_of

KEYS = "1234567890"
_FILL_ALPHA = 130  # as in the layers that the engine makes
_EARLIER_STYLE = "Before Calluna"
Categories = list[QgsRendererCategory]
# Qt 6 moved it.
_UndoCommand = getattr(QtGui, "QUndoCommand", None) or QtWidgets.QUndoCommand


def colour_by(layer: QgsVectorLayer, field: str, names: Iterable[str]) -> None:
    """See that the layer is drawn by this field, with a colour for each of these classes."""
    renderer = layer.renderer()
    is_by_class = isinstance(renderer, QgsCategorizedSymbolRenderer) and (
        layer.fields().lookupField(renderer.classAttribute()) == layer.fields().lookupField(field)
    )
    categories = renderer.categories() if is_by_class else [_category("", "none or other", "white")]
    known = {class_key(text_of(category.value())) for category in categories}
    new = sorted(name for name in names if class_key(name) not in known)
    if is_by_class and not new:
        return
    if len(known) + len(new) > MAX_CLASSES + 1:
        raise QgsProcessingException(
            f"The field '{field}' has over {MAX_CLASSES} values. Check that it is not an id or a "
            "measurement."
        )
    if not is_by_class:
        if not isinstance(renderer, QgsSingleSymbolRenderer):
            layer.styleManager().addStyleFromLayer(_EARLIER_STYLE)
        layer.setRenderer(QgsCategorizedSymbolRenderer(field, []))
    colours = distinct_colours(new, _colours(categories))
    for name in new:
        _append(categories, name, colours[name])
    _show(layer, categories)


def add(layer: QgsVectorLayer, name: str, in_use: Iterable[str]) -> None:
    """Past the last key, it takes that of a heath class without labels, which moves to the end."""
    class_value(layer, name)
    with _editing(layer, f"Add the class {name}") as categories:
        if _find(categories, name) is not None:
            raise QgsProcessingException(f"There is a class '{name}' already.")
        if len(categories) > MAX_CLASSES:
            raise QgsProcessingException(f"The limit is {MAX_CLASSES} classes. Merge some.")
        last = _append(categories, name, distinct_colours([name], _colours(categories))[name])
        unused = {entry.name for entry in HEATH} - set(map(class_key, in_use))
        spare = [at for at, one in enumerate(categories[: len(KEYS)]) if one.value() in unused]
        if last >= len(KEYS) and spare:
            categories[last], categories[spare[-1]] = categories[spare[-1]], categories[last]


def rename(layer: QgsVectorLayer, old: str, new: str) -> None:
    """To the name of another class, this merges the two."""
    value = class_value(layer, new)
    with _editing(layer, f"Change the class {old} to {new}") as categories:
        own, other = _position(categories, old), _find(categories, new)
        if other is None or other == own:
            categories[own].setValue(new)
            categories[own].setLabel(new)
            _note_new_name(layer, class_key(old), class_key(new))
        else:
            value = class_value(layer, text_of(categories[other].value()))
            del categories[own]
        field = layer.fields().lookupField(class_field(layer))
        for id in _labels_of(layer, old):
            layer.changeAttributeValue(id, field, value)


def _note_new_name(layer: QgsVectorLayer, old: str, new: str) -> None:
    renamed = dict(layer.property(RENAMED) or {})
    as_stored = next((first for first, latest in renamed.items() if latest == old), None)
    if as_stored or old not in renamed:  # else it is a new class under a name that was given up
        layer.setProperty(RENAMED, {**renamed, as_stored or old: new})


def recolour(layer: QgsVectorLayer, name: str, colour: QColor) -> None:
    with _editing(layer, f"Recolour the class {name}") as categories:
        category = categories[_position(categories, name)]
        symbol = category.symbol().clone()
        symbol.setColor(QColor(*colour.getRgb()[:3], symbol.color().alpha()))
        category.setSymbol(symbol)


def move(layer: QgsVectorLayer, name: str, position: int) -> None:
    with _editing(layer, f"Move the class {name}") as categories:
        categories.insert(position, categories.pop(_position(categories, name)))


def delete(layer: QgsVectorLayer, name: str) -> None:
    with _editing(layer, f"Delete the class {name}") as categories:
        del categories[_position(categories, name)]
        layer.deleteFeatures(_labels_of(layer, name))


class _Restyle(_UndoCommand):  # type: ignore[misc, valid-type]
    def __init__(self, layer: QgsVectorLayer, after: Categories, renamed_before: object) -> None:
        super().__init__()
        self.renamed_before, self.renamed_after = renamed_before, layer.property(RENAMED)
        self.layer_id, self.before, self.after = layer.id(), layer.renderer().categories(), after

    def redo(self) -> None:
        self._change(self.before, self.after, self.renamed_after)

    def undo(self) -> None:
        self._change(self.after, self.before, self.renamed_before)

    def _change(self, old: Categories, new: Categories, renamed: object) -> None:
        """A class that this command did not recolour keeps any symbol that it got since."""
        layer = QgsProject.instance().mapLayer(self.layer_id)
        if layer is None or not isinstance(layer.renderer(), QgsCategorizedSymbolRenderer):
            return
        layer.setProperty(RENAMED, renamed)
        shown = {text_of(one.value()): one for one in layer.renderer().categories()}
        colours = {text_of(one.value()): one.symbol().color() for one in old}

        def latest(category: QgsRendererCategory) -> QgsRendererCategory:
            name = text_of(category.value())
            is_untouched = colours.get(name) == category.symbol().color()
            return shown.get(name, category) if is_untouched else category

        _show(layer, list(map(latest, new)))


# QGIS owns each command, but only this keeps its Python half alive.
_on_stacks: list[_Restyle] = []


@contextmanager
def _editing(layer: QgsVectorLayer, title: str) -> Iterator[Categories]:
    """Gives the categories to change, with those that are no class last."""
    colour_by(layer, class_field(layer) or "", [])
    categories = sorted(layer.renderer().categories(), key=lambda one: not is_class(one.value()))
    renamed = layer.property(RENAMED)
    with edit_step(layer, title):
        yield categories
        _on_stacks[:] = [command for command in _on_stacks if not sip.isdeleted(command)]
        _on_stacks.append(_Restyle(layer, categories, renamed))
        layer.undoStack().push(_on_stacks[-1])


def _show(layer: QgsVectorLayer, categories: Categories) -> None:
    renderer = layer.renderer().clone()
    renderer.deleteAllCategories()
    for category in categories:
        renderer.addCategory(category)
    layer.setRenderer(renderer)
    field = layer.fields().lookupField(renderer.classAttribute())
    if layer.editorWidgetSetup(field).type() == "ValueMap":
        choices = [{entry.common: entry.name} for entry in legend_of(layer)]
        layer.setEditorWidgetSetup(field, QgsEditorWidgetSetup("ValueMap", {"map": choices}))
    layer.triggerRepaint()


def _category(name: str, label: str, colour: str) -> QgsRendererCategory:
    symbol = QgsFillSymbol.createSimple({"outline_color": "white", "outline_width": "0.4"})
    symbol.setColor(QColor(*QColor(colour).getRgb()[:3], _FILL_ALPHA))
    return QgsRendererCategory(name, symbol, label)


def _colours(categories: Categories) -> list[str]:
    return [one.symbol().color().name() for one in categories if is_class(one.value())]


def _append(categories: Categories, name: str, colour: str) -> int:
    """After the last class. Gives its position."""
    classes = [at for at, category in enumerate(categories) if is_class(category.value())]
    position = classes[-1] + 1 if classes else 0
    categories.insert(position, _category(name, name, colour))
    return position


def _position(categories: Categories, name: str) -> int:
    if (position := _find(categories, name)) is None:
        raise QgsProcessingException(f"There is no class '{name}' any more.")
    return position


def _find(categories: Categories, name: str) -> int | None:
    names = [class_key(text_of(category.value())) for category in categories]
    return names.index(class_key(name)) if class_key(name) in names else None


def _labels_of(layer: QgsVectorLayer, name: str) -> list[int]:
    if layer.subsetString():
        raise QgsProcessingException(
            f"The layer '{layer.name()}' is filtered, so some labels of '{name}' may be out of "
            "reach. Clear its filter first."
        )
    field = class_field(layer)
    request = QgsFeatureRequest().setSubsetOfAttributes([field], layer.fields())
    features = layer.getFeatures(request)
    return [one.id() for one in features if class_key(text_of(one[field])) == class_key(name)]
