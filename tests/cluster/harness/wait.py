"""Waiting for a condition with a deadline, and timing an action."""

import time

# Far above what anything needs, because the machine may be busy. Only a failing test pays for it.
DEADLINE = 60
POLL_INTERVAL = 0.02


def eventually(check, timeout=DEADLINE):
    """Calls `check` until it raises no AssertionError or OSError, and returns its result."""
    __tracebackhide__ = True
    start = time.monotonic()
    while True:
        try:
            return check()
        except (AssertionError, OSError) as error:
            waited = time.monotonic() - start
            if waited > timeout:
                error.add_note(f"still so after {timeout} s")
                raise
        # Notices a quick change at once, yet leaves the processor to a slow one.
        time.sleep(min(POLL_INTERVAL + waited / 20, 0.5))


def wait_for(condition, what, timeout=DEADLINE):
    """Calls `condition` until it gives a true value, and returns that."""
    __tracebackhide__ = True

    def check():
        __tracebackhide__ = True
        value = condition()
        assert value, f"waited in vain for {what}"
        return value

    return eventually(check, timeout)


def seconds(action, *arguments):
    start = time.monotonic()
    action(*arguments)
    return time.monotonic() - start
