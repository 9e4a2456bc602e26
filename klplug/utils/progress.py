"""The progress bar."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_DISPLAY_DELAY_SECONDS = 0.5


@contextmanager
def open_progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the completed count. The bar appears after a delay, in a terminal or notebook."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    is_interactive = console.is_terminal or (console.is_jupyter and find_spec("ipywidgets") is not None)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4)
    task_id, start_time = bar.add_task(escape(description), total=total), time.monotonic()

    def update_progress(completed_count: int) -> None:
        bar.update(task_id, completed=completed_count)
        if is_interactive and time.monotonic() - start_time >= _DISPLAY_DELAY_SECONDS:
            bar.start()

    try:
        yield update_progress
    finally:
        if bar.live.is_started:
            bar.stop()
