import json

import pytest

from vggs.cli import main


@pytest.fixture
def figures(capsys):
    """Run a command that must succeed, and return the JSON line that it prints."""

    def run(*words):
        status, printed = main(list(map(str, words))), capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture
def complaint(capsys):
    """Run a command that must fail, and return its one line of error."""

    def run(*words):
        capsys.readouterr()
        assert main(list(map(str, words))) == 1
        last_line = capsys.readouterr().err.splitlines()[-1]
        assert last_line.startswith("error: ")
        return last_line

    return run
