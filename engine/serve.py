"""The process behind the panel. It keeps running, so that nothing waits for libraries to load."""

import sys

from .cli import configure_libraries

if __name__ == "__main__":
    configure_libraries()

    from .live.server import Server
    from .runtime.listeners import JsonLines

    Server(JsonLines()).serve(sys.stdin)
