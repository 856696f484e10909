"""A plugin of pytest that keeps the time of each test."""

from collections import Counter


class Stopwatch:
    """Adds a line as each test ends, with the seconds of its setup, call and teardown together."""

    def __init__(self, file):
        self._file, self._seconds = file, Counter()
        file.write_text("")

    def pytest_runtest_logreport(self, report):
        self._seconds[report.nodeid] += report.duration

    def pytest_runtest_logfinish(self, nodeid):
        with self._file.open("a") as lines:
            print(f"{self._seconds[nodeid]:7.2f} {nodeid}", file=lines)
