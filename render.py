"""The same as `vggs render`."""

import sys

from vggs.cli import main

if __name__ == "__main__":
    sys.exit(main(["render", *sys.argv[1:]]))
