"""A client of --metrics-address."""

import re
from http.client import HTTPConnection

# The log says which port the kernel has chosen.
METRICS = "--metrics-address=127.0.0.1:0"


class Monitor:
    def __init__(self, kindlb):
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)/metrics", kindlb.log())[1])

    def get(self, path):
        """The status and the body."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def scrape(self):
        status, text = self.get("/metrics")
        assert status == 200, text
        return Scrape(text)

    def values(self, name, by, **wanted):
        return self.scrape().values(name, by, **wanted)

    def value(self, name, **wanted):
        values = self.values(name, by=None, **wanted)
        assert values, f"there is no {name} with {wanted}"
        return values[None]


class Scrape:
    """One reading of the metrics. Each costs kindlb a walk of the conntrack table."""

    def __init__(self, text):
        self._samples = [_parse(line) for line in text.splitlines() if not line.startswith("#")]

    def values(self, name, by, **wanted):
        """The samples that have the wanted labels, keyed by the label `by`."""
        return {
            labels.get(by): value
            for found, labels, value in self._samples
            if found == name and wanted.items() <= labels.items()
        }


def _parse(line):
    sample = re.fullmatch(r"(\w+)(?:\{(.*)\})? (\S+)", line)
    assert sample, f"not a sample: {line}"
    labels = dict(re.findall(r'(\w+)="([^"]*)"', sample[2] or ""))
    return sample[1], labels, float(sample[3])
