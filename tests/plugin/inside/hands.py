"""Mouse and keys for the real window, and what a person sees in it."""

import subprocess

from qgis import utils
from qgis.core import QgsPointXY
from qgis.PyQt.QtCore import QPoint, Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication, QDialogButtonBox, QDockWidget, QLineEdit
from tools import wait_until

WINDOW, CANVAS = utils.iface.mainWindow(), utils.iface.mapCanvas()
PARTS = utils.plugins["calluna"].window_parts


def open_panel():
    for name in ("Browser", "Browser2"):
        WINDOW.findChild(QDockWidget, name).hide()
    QTest.qWait(500)
    focus()
    PARTS.actions[0].trigger()
    QTest.qWait(500)
    WINDOW.setGeometry(0, 0, 1300, 880)
    utils.iface.messageBar().clearWidgets()
    QTest.qWait(500)
    return PARTS.panel


def send(*words):
    """Real X events, which pass through Qt's focus and shortcuts as a person's do."""
    subprocess.run(["xdotool", *map(str, words)], check=True)
    QTest.qWait(120)


def focus():
    send("windowfocus", int(WINDOW.winId()))


def point_at(widget, point=None):
    place = widget.mapToGlobal(point or widget.rect().center())
    send("mousemove", place.x(), place.y())


def click(widget, point=None, button=1):
    point_at(widget, point)
    assert widget.isEnabled()
    assert widget.underMouse()
    send("click", button)


def on_screen(point):
    pixel = CANVAS.getCoordinateTransform().transform(QgsPointXY(point))
    return QPoint(round(pixel.x()), round(pixel.y()))


def click_map(point, button=1, holding=None):
    if holding:
        send("keydown", holding)
    click(CANVAS.viewport(), on_screen(point), button)
    if holding:
        send("keyup", holding)


def drag(*points, button=1):
    point_at(CANVAS.viewport(), on_screen(points[0]))
    send("mousedown", button)
    for point in points[1:]:
        point_at(CANVAS.viewport(), on_screen(point))
    send("mouseup", button)


def choose(button, *path):
    """Click through the button's menu, by the start of each entry's text."""
    menu, steps = button.menu(), list(path)

    def step():
        nonlocal menu
        if not menu.isVisible():
            QTimer.singleShot(100, step)
            return
        text = steps.pop(0)
        action = next(one for one in menu.actions() if one.text().startswith(text))
        place = menu.mapToGlobal(menu.actionGeometry(action).center())
        for moved in (place - QPoint(4, 0), place):
            send("mousemove", moved.x(), moved.y())
        subprocess.run(["xdotool", "click", "1"], check=True)
        if steps:
            menu = action.menu()
            QTimer.singleShot(100, step)

    QTimer.singleShot(100, step)
    click(button)
    wait_until(lambda: not steps and not button.menu().isVisible(), 10)
    focus()


def answer_dialog(answer, *later):
    """Fill in the next dialog that opens, or give it to a function. So for the later ones."""

    def fill():
        dialog = QApplication.activeModalWidget()
        if dialog is None:
            QTimer.singleShot(100, fill)
            return
        if callable(answer):
            answer(dialog)
        else:
            # Pasted, as a file dialog that is still listing its folder may complete typed text.
            dialog.findChild(QLineEdit).setText(str(answer))
        box = dialog.findChild(QDialogButtonBox)
        accepts = QDialogButtonBox.ButtonRole.AcceptRole
        next(button for button in box.buttons() if box.buttonRole(button) == accepts).click()
        if dialog.isVisible() and not callable(answer):  # it was not ready
            QTimer.singleShot(500, fill)
        elif later:
            answer_dialog(*later)

    QTimer.singleShot(300, fill)


def rows():
    tree = PARTS.panel.form.classes
    return [tree.topLevelItem(row) for row in range(tree.topLevelItemCount())]


def listed():
    """The count of labels, by the first word of each class's short name."""
    names = (item.data(0, Qt.ItemDataRole.UserRole).split()[0] for item in rows())
    return {name: int(item.text(2)) for name, item in zip(names, rows())}


def colour_at(point):
    """As the canvas shows it."""
    wait_until(lambda: not CANVAS.isDrawing())
    return CANVAS.viewport().grab().toImage().pixelColor(on_screen(point)).name()


def live_class_at(point):
    panel = PARTS.panel
    screen, names = panel.live.overlay.screen, {e.colour: e.name for e in panel.class_list.entries}
    colour = None if screen.isNull() else screen.pixelColor(on_screen(point))
    return names.get(colour.name()) if colour and colour.alpha() else None


def finish_job():
    panel = PARTS.panel
    wait_until(lambda: not panel.form.cancel.isVisible(), 400)
    QTest.qWait(300)
    assert "Not done" not in panel.form.status.text(), panel.form.status.text()
