"""The same as `vggs eval-tnt`."""

import sys

from vggs.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval-tnt", *sys.argv[1:]]))
