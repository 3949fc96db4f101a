"""The project's one logger. Its warnings also go into a run's metrics and report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("vggs")


class _Collector(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self.messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.messages:
            self.messages.append(record.getMessage())


@contextmanager
def collect_warnings(messages: list[str]) -> Iterator[None]:
    """Append each distinct warning logged inside the block to `messages`."""
    collector = _Collector(messages)
    log.addHandler(collector)
    try:
        yield
    finally:
        log.removeHandler(collector)
