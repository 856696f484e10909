"""The builds of kindlb that are measured side by side.

With --beside, both builds should be optimised, and `growth` needs each one's `kindlb-growth` in the
same folder. KINDLB_BIN names this build, and spares compiling it.
"""

from dataclasses import dataclass, replace

from harness.daemon import Launcher


@dataclass(frozen=True)
class Build:
    launcher: Launcher
    is_earlier: bool = False

    def __str__(self):
        return "the earlier build" if self.is_earlier else "this build"

    def own(self, figure):
        """The targets are for this build alone."""
        if not self.is_earlier:
            return figure
        return replace(figure, subject=f"{figure.subject}, {self}", target=None)


def earlier(binary, launcher):
    """With one list of processes, either launcher stops the other's daemon."""
    folder = launcher.binary.parent / "earlier"
    folder.mkdir()
    other = Launcher(binary, folder)
    other.processes = launcher.processes
    return Build(other, is_earlier=True)
