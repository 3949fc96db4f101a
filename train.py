"""The same as `vggs train`."""

import sys

from vggs.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
