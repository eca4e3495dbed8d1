"""What a crew has written into a work list."""

from typing import NamedTuple

import numpy as np

from ..errors import CallunaError
from ..geo.vectors.features import Features
from ..tasks.names import fold

_FOUND = ("yes", "y", "found", "yes, found", "true", "1", "x")
_NOT_FOUND = ("no", "n", "not found", "no, not found", "false", "0")


class Answers(NamedTuple):
    is_found: np.ndarray
    is_refuted: np.ndarray


def read_answers(listed: Features) -> Answers:
    """Naming what grows there instead is an answer too."""
    written = np.array(list(map(fold, listed.texts("found"))), object)
    is_found, is_blank = np.isin(written, _FOUND), written == ""
    is_refuted = np.isin(written, _NOT_FOUND) | (is_blank & (listed.texts("instead") != ""))
    if (unclear := ~(is_found | is_refuted | is_blank)).any():
        raise CallunaError(
            f"{listed.path} has '{written[unclear][0]}' in the field 'found'. Write yes or no."
        )
    return Answers(is_found, is_refuted)
