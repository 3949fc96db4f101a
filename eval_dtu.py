"""The same as `vggs eval-dtu`."""

import sys

from vggs.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval-dtu", *sys.argv[1:]]))
