"""The files by which a test changes a runtime that is being served, and watches it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Switches:
    folder: Path

    def reset(self) -> None:
        for name in "reserved", "requests":
            (self.folder / name).write_text("")
        for name in "unlisted", "stalled", "asleep", "nameless":
            (self.folder / name).unlink(missing_ok=True)

    def reserved_ports(self) -> set[int]:
        return set(map(int, (self.folder / "reserved").read_text().split()))

    def loses_a_port(self) -> bool:
        return (self.folder / "unlisted").exists()

    def stalls_start(self, container: str) -> bool:
        """The file lists the names and IDs of the containers that may start anyway."""
        try:
            return container not in (self.folder / "stalled").read_text().split()
        except FileNotFoundError:
            return False

    def hides_host(self) -> bool:
        return (self.folder / "nameless").exists()

    def wake(self) -> float | None:
        """Returns the seconds that waking takes, if the engine was asleep."""
        file = self.folder / "asleep"
        if not file.exists():
            return None
        seconds = float(file.read_text())
        file.unlink()
        return seconds

    def record(self, request: str) -> None:
        with (self.folder / "requests").open("a") as file:
            print(request, file=file)
