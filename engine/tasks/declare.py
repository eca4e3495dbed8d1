"""How a task is declared. The command line and the Processing algorithms are built from this."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from importlib import import_module
from numbers import Integral, Real
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from ..errors import CallunaError, listing
from .replacing import has_ending, is_own_output

Result = dict[str, Any]


class Kind(Enum):
    RASTER = auto()
    VECTOR = auto()
    LABELS = auto()  # a vector layer, a table of points or a raster
    FILE = auto()
    FOLDER = auto()
    FIELD = auto()
    TEXT = auto()
    CHOICE = auto()
    INTEGER = auto()
    NUMBER = auto()
    FLAG = auto()
    EXTENT = auto()
    NEW_RASTER = auto()
    NEW_VECTOR = auto()
    NEW_FILE = auto()
    NEW_FOLDER = auto()


INPUTS = (Kind.RASTER, Kind.VECTOR, Kind.LABELS, Kind.FILE, Kind.FOLDER)
OUTPUTS = (Kind.NEW_RASTER, Kind.NEW_VECTOR, Kind.NEW_FILE, Kind.NEW_FOLDER)


@dataclass(frozen=True)
class Parameter:
    kind: Kind
    title: str
    help: str
    default: Any = None
    required: bool = False
    positional: bool = False
    many: bool = False
    choices: Sequence[str] = ()
    limits: tuple[float, float] | None = None
    of: str = ""  # the layer parameter that a field or a list of classes belongs to
    suffix: str = ""  # of a file
    other_suffix: str = ""  # that an output may have instead
    beside: str = ""  # an output is written unasked, under the main one's name with this ending
    advanced: bool = False
    headless: bool = False  # QGIS has no use for it
    name: str = ""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def option(kind: Kind, title: str, help: str, default: Any = None, **details: Any) -> Any:
    default = () if details.get("many") else False if kind is Kind.FLAG else default
    return field(default=default, metadata={"": Parameter(kind, title, help, default, **details)})


@dataclass
class Task:
    """A task's options. Its docstring is its help."""

    name: ClassVar[str]
    title: ClassVar[str]
    group: ClassVar[str]
    figures: ClassVar[tuple[str, ...]] = ()  # numbers in the result that QGIS models may use
    class_lists: ClassVar[tuple[str, ...]] = ()  # and lists of class names

    @classmethod
    def parameters(cls) -> list[Parameter]:
        return [replace(entry.metadata[""], name=entry.name) for entry in fields(cls)]

    @classmethod
    def create(cls, **options: Any) -> Task:
        """From only the options that the user gave. None stands for the default."""
        known = [parameter.name for parameter in cls.parameters()]
        if unknown := [name for name in options if name not in known]:
            raise CallunaError(
                f"{cls.name} has no option {listing(unknown)}. It takes {listing(known, 40)}."
            )
        return cls(**options)

    @classmethod
    def help(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "")

    def __post_init__(self) -> None:
        self._unasked: set[str] = set()  # the outputs that the user did not name
        for parameter in self.parameters():
            value = getattr(self, parameter.name)
            value = parameter.default if value is None else value
            if parameter.many:
                value = tuple(_checked(parameter, item) for item in _items(value))
            elif value is not None:
                value = _checked(parameter, value)
            elif parameter.beside and (out := getattr(self, "out", None)):
                value = out.with_name(out.stem + parameter.beside)
                self._unasked.add(parameter.name)
            setattr(self, parameter.name, value)

    def paths(self, kinds: tuple[Kind, ...]) -> Iterator[tuple[Parameter, Path]]:
        for parameter in self.parameters():
            value = getattr(self, parameter.name)
            if parameter.kind in kinds and value:
                for path in value if parameter.many else [value]:
                    yield parameter, path

    def check(self) -> None:
        """Refuse what is wrong on its face, before anything slow is imported."""
        for parameter in self.parameters():
            if parameter.required and getattr(self, parameter.name) in (None, ()):
                raise CallunaError(f"{parameter.title} is missing. Give it as {parameter.flag}.")
        taken: dict[Path, Parameter] = {}
        for parameter, path in self.paths(INPUTS):
            if not os.path.exists(path):
                raise CallunaError(
                    f"{path} does not exist. Check the path given as {parameter.flag}."
                )
            if parameter.kind in (Kind.FILE, Kind.FOLDER) and path.is_dir() != (
                parameter.kind is Kind.FOLDER
            ):
                wanted = parameter.kind.name.lower()
                raise CallunaError(f"{path} is not a {wanted}. Give one as {parameter.flag}.")
            taken[path] = parameter
        for parameter, path in self.paths(OUTPUTS):
            for other, user in taken.items():
                if _same_file(path, other):
                    raise CallunaError(
                        f"{path} is both {user.flag} and {parameter.flag}, so writing one would "
                        "destroy the other. Choose another name for the output."
                    )
            self._check_output(parameter, path)
            taken[path] = parameter

    def _check_output(self, parameter: Parameter, path: Path) -> None:
        if path.exists() and path.is_dir() != (parameter.kind is Kind.NEW_FOLDER):
            found = "folder" if path.is_dir() else "file"
            raise CallunaError(f"{path} is a {found}. Choose another name for {parameter.flag}.")
        if parameter.kind is Kind.NEW_FOLDER:
            return
        endings = list(filter(None, [parameter.suffix, parameter.other_suffix]))
        is_usual = any(has_ending(path, ending) for ending in endings)
        if path.suffix and not is_usual and parameter.kind is not Kind.NEW_FILE:
            raise CallunaError(
                f"{path} has the wrong ending. Give {parameter.flag} a name that ends in "
                f".{' or .'.join(endings)}."
            )
        # Only a name that the user gave, with the output's own ending, asks to replace any file.
        is_meant = is_usual and parameter.name not in self._unasked
        if path.exists() and not is_meant and not is_own_output(path, parameter.suffix):
            raise _not_own(parameter, path)

    def keep_unless_named(self, name: str) -> None:
        """Refuse to replace this output's file, unless the user asked for it by name."""
        if name in self._unasked:
            parameter = next(one for one in self.parameters() if one.name == name)
            raise _not_own(parameter, getattr(self, name))

    @classmethod
    def body(cls) -> ModuleType:
        """The module that does the work. It is imported late, as its libraries load slowly."""
        return import_module(f"..commands.{cls.name.replace('-', '_')}", __package__)

    def run(self) -> Result:
        self.check()
        result: Result = self.body().run(self)
        return result

    def arguments(self) -> list[str]:
        """The command line that runs this task."""
        options, positionals = [], []
        for parameter in self.parameters():
            value = getattr(self, parameter.name)
            if value is None or value == parameter.default or parameter.name in self._unasked:
                continue
            if parameter.positional:
                positionals.append(str(value))
            elif parameter.kind is Kind.FLAG:
                options.append(parameter.flag)
            else:
                options += [f"{parameter.flag}={v}" for v in (value if parameter.many else [value])]
        return [self.name, *positionals, *options]


def _not_own(parameter: Parameter, path: Path) -> CallunaError:
    return CallunaError(
        f"{path} exists and is not an earlier result of this task, so it is left alone. "
        f"Move it, or give {parameter.flag} ({parameter.title}) another name."
    )


def _items(value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, (str, bytes))
    return list(value) if is_several else [value]


def _typed(parameter: Parameter, value: Any) -> Any:
    """The value as the command line would give it. Python callers have more ways to write one."""
    kind = parameter.kind
    if kind in INPUTS + OUTPUTS:
        wanted = "a path"
        if isinstance(value, (str, os.PathLike)):
            # Absolute, so that no library mistakes a name for an option or an address.
            return Path(os.path.abspath(os.path.expanduser(value)))
    elif kind is Kind.INTEGER:
        wanted = "a whole number"
        if isinstance(value, Integral) or (isinstance(value, float) and value.is_integer()):
            return int(value)
    elif kind is Kind.NUMBER:
        wanted = "a number"
        if isinstance(value, Real):
            return float(value)
    elif kind is Kind.FLAG:
        wanted = "True or False"
        if isinstance(value, bool) or value in (0, 1):
            return bool(value)
    else:
        wanted = "text"
        if all(isinstance(item, (str, Real)) for item in _items(value)):
            return ",".join(map(str, _items(value)))  # an extent or a point may come as numbers
    raise CallunaError(f"{parameter.flag} is {value!r}. Give {wanted}.")


def _checked(parameter: Parameter, value: Any) -> Any:
    value = _typed(parameter, value)
    if parameter.choices and value not in parameter.choices:
        raise CallunaError(
            f"'{value}' is no choice for {parameter.flag}. Choose from "
            f"{listing(parameter.choices)}."
        )
    if parameter.limits and not parameter.limits[0] <= value <= parameter.limits[1]:
        low, high = parameter.limits
        raise CallunaError(f"{parameter.flag} is {value}. Give a value from {low} to {high}.")
    return value


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
