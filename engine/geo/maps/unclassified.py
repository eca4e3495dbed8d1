"""Which codes of a raster stand for no class."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...errors import CallunaError, listing
from ...io.tables import split_names
from ...tasks.names import class_name, fold

# Compared without case, spaces or punctuation. 'Background', 'other' and 'unknown' are often
# real classes, so they are not here.
_NO_CLASS = frozenset(
    {
        *("unclassified", "notclassified", "nonclassified", "noclass", "unassigned", "undefined"),
        *("nodata", "null", "unlabelled", "unlabeled", "unmapped", "notmapped", "masked"),
        *("maskedpixels", "classoverlap"),  # ENVI's and SCP's
        *("unklassifiziert", "nichtklassifiziert", "nonclassé", "nonclassifié", "sinclasificar"),
        *("noclasificado", "nonclassificato", "nãoclassificado", "uklassificeret"),
    }
)
_SCP_OVERLAP = -1000
_FILL_VALUES = (255, 32_767)


def means_no_class(name: str) -> bool:
    return re.sub(r"[\W_]", "", fold(name)) in _NO_CLASS


def by_convention(
    present: Collection[int], listed: Collection[int], *, has_nodata: bool
) -> dict[int, str]:
    """The codes that tools use for no class and a legend has not `listed`, with the reasons."""
    reasons = {code: "negative" for code in present if code < 0}
    if listed:
        reasons[0] = "not in its legend"
    elif _SCP_OVERLAP in present:
        reasons[0] = "SCP's code for it"
    for fill in _FILL_VALUES if listed or not has_nodata else ():
        # In a mask of 0 and 255, or of evenly spaced greys, the brightest is a class.
        others = [code for code in {*present, *listed} if code > 0 and code != fill]
        if others and max(others) < fill // 2:
            reasons[fill] = "a fill value"
    return {code: why for code, why in reasons.items() if code in present and code not in listed}


def chosen_by_user(choices: Sequence[str], names: Mapping[int, str], path: Path) -> set[int]:
    """From codes, names or 'none'. A code need not occur, so that one list serves many maps."""
    codes: set[int] = set()
    for choice in map(class_name, split_names(map(str, choices))):
        if re.fullmatch(r"-?\d+", choice):
            codes.add(int(choice))
        elif choice and fold(choice) != "none":
            named = {code for code, name in names.items() if fold(name) == fold(choice)}
            if not named:
                raise CallunaError(
                    f"{path} has no class '{choice}' to leave out. Give codes, 'none', or some of "
                    f"{listing(names.values(), 30)}."
                )
            codes |= named
    return codes
