"""The same as `vggs extract-mesh`."""

import sys

from vggs.cli import main

if __name__ == "__main__":
    sys.exit(main(["extract-mesh", *sys.argv[1:]]))
