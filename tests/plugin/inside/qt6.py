"""Run with QGIS's Python: print each use, in a folder, of what PyQt6 no longer has."""

import ast
import sys
from pathlib import Path

from qgis import core, gui
from qgis.PyQt import QtCore, QtGui, QtNetwork, QtWidgets

CLASSES = {
    name: getattr(module, name)
    for module in (core, gui, QtCore, QtGui, QtNetwork, QtWidgets)
    for name in dir(module)
}


def is_gone(node):
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return "PyQt5" in ast.unparse(node) or "QRegExp" in ast.unparse(node)
    if not isinstance(node, ast.Attribute):
        return False
    owner = getattr(node.value, "id", getattr(node.value, "attr", ""))
    value = getattr(CLASSES.get(owner), node.attr, None)
    unscoped_enum = isinstance(value, int) and type(value) is not int
    return node.attr == "exec_" or owner == "QVariant" or unscoped_enum


for path in Path(sys.argv[1]).rglob("*.py"):
    for node in filter(is_gone, ast.walk(ast.parse(path.read_text("utf-8")))):
        print(f"{path}:{node.lineno}: {ast.unparse(node)}")
