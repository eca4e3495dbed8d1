"""`python -m engine.train` is `calluna train`, in the form that torchrun takes."""

import sys

from .cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]], prog_name="calluna")
