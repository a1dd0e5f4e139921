"""The one place where an error becomes a message and an exit status."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable

from fa_cache.util import log, terminal
from fa_cache.util.errors import FaCacheError, describe_error


def _interrupt(_number: int, _frame: object) -> None:
    raise KeyboardInterrupt


def run_guarded(
    work: Callable[[], int | None],
    report: Callable[[str], None] = log.error,
) -> int:
    """Runs `work`, and turns any error of it into a message and an exit status."""
    terminal.show_log()
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _interrupt)  # so that compilers are stopped too
    try:
        status = work() or 0
        sys.stdout.flush()
    except FaCacheError as error:
        report(str(error))
        return error.exit_status
    except BrokenPipeError:  # as in `fa-cache list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        report(describe_error(error))
        return 1
    except MemoryError:
        report("there is not enough memory: raise this process's limit, or close other programs")
        return 1
    except KeyboardInterrupt:
        report("interrupted; finished pieces are kept for the next run")
        return 130
    return status
