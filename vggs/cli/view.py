"""`vggs view`."""

import argparse
from contextlib import suppress
from importlib.util import find_spec

from vggs.utils.errors import VggsError

_PORTS = range(1, 65536)
"""The numbers that a TCP port can have."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--model_path", required=True, metavar="OUT", help="the run folder to show")
    parser.add_argument("-s", "--source_path", metavar="SCENE", help="the photos' place, if they have moved")
    parser.add_argument("--iteration", type=int, default=-1, help="the saved step to show [the latest]")
    parser.add_argument("--port", type=int, default=8080, help="if it is taken, the next free one [8080]")


def run(arguments: argparse.Namespace) -> None:
    if arguments.port not in _PORTS:
        raise VggsError(f"--port must be from {_PORTS[0]} to {_PORTS[-1]}")
    if find_spec("viser") is None:
        raise VggsError("the viewer needs the view extra: pip install 'viser>=1.1,<2'")
    from vggs.viewer.server import serve_run

    server = serve_run(arguments.model_path, arguments.iteration, arguments.port, arguments.source_path)
    print(f"Open http://{server.get_host()}:{server.get_port()} (Ctrl-C stops the viewer)", flush=True)
    with suppress(KeyboardInterrupt):
        server.sleep_forever()
    server.stop()
