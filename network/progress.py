"""Progress bars on standard error. A bar appears only once its work has taken a while."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

Item = TypeVar("Item")

_QUIET_SECONDS = 2.0
_LOGGED_WIDTH = 30


def make_console(*, stderr: bool) -> "Console":
    from rich.console import Console

    # Names and paths come from the user, so they must not be read as markup.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    return console


@cache
def error_console() -> "Console":
    """Return the console that bars and log messages share, so that neither overdraws the other."""
    return make_console(stderr=True)


class _Bar:
    def __init__(self, title: str) -> None:
        from rich.progress import Progress

        self.start, self.width = 0.0, 1.0
        """The part of the bar, from 0 to 1, that the work now running will fill."""
        self._title, self._due = title, time.monotonic() + _QUIET_SECONDS
        self._display = Progress(console=error_console(), transient=True, redirect_stdout=False)
        self._task = self._display.add_task(title, total=1)

    def show(self) -> None:
        if time.monotonic() < self._due:
            return
        if self._display.console.is_interactive:
            self._display.update(self._task, completed=self.start)
            self._display.start()
        else:  # A log file cannot redraw a line, so print a new line now and then.
            done = "#" * round(self.start * _LOGGED_WIDTH)
            line = f"{self._title} [{done:.<{_LOGGED_WIDTH}}] {self.start:.0%}"
            self._display.console.print(line)
            self._due = time.monotonic() + 3 * _QUIET_SECONDS

    def close(self) -> None:
        if self._display.live.is_started:
            self._display.stop()


_current: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def bar(title: str) -> Iterator[None]:
    """Show a progress bar for the loops in this block that use :func:`track`."""
    shown = _Bar(title)
    token = _current.set(shown)
    try:
        yield
    finally:
        _current.reset(token)
        shown.close()


@contextmanager
def share(fraction: float) -> Iterator[None]:
    """Give the work in this block a fraction of what remains of the bar's current part."""
    if (shown := _current.get()) is None:
        yield
        return
    start, width = shown.start, shown.width
    shown.width *= fraction
    shown.show()
    yield
    shown.start, shown.width = start + width * fraction, width * (1 - fraction)


def track(items: Sequence[Item]) -> Iterator[Item]:
    """Yield the items, and give each an equal share of the bar's current part."""
    for index, item in enumerate(items):
        with share(1 / (len(items) - index)):
            yield item
