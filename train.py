"""`vggs train` with the paper's method, as `arguments/` holds it, unless another preset is named."""

import sys

from vggs.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]], preset="paper"))
