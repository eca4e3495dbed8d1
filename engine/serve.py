"""Run tasks one after another, each given as a JSON list of arguments on a line of standard input.

The labelling panel keeps this running, so that a click does not wait for libraries to load.
"""

import contextlib
import json
import sys
from importlib import import_module

from .cli import main

if __name__ == "__main__":
    import_module(".annotation.outline", __package__)
    for line in sys.stdin:
        with contextlib.suppress(SystemExit):
            main([*json.loads(line), "--events"])
