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


@contextmanager
def without_repeats(said: list[str]) -> Iterator[None]:
    """Inside the block, the messages in `said` are not logged again."""

    def is_new(record: logging.LogRecord) -> bool:
        return record.getMessage() not in said

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
