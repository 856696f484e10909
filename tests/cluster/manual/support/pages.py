"""The commands in a Markdown page, and the output that it shows for them."""

import re
from dataclasses import dataclass

from harness import lab

HOW_TO = lab.CHECKOUT / "docs/how-to"
README = lab.CHECKOUT / "README.md"

HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]+)"
    r"|^(?P<not_run><!-- not run[^\n]*\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Step:
    """A whole block of commands, or one command of a `console` block with its output."""

    commands: str
    shown: str | None = None


def sections(page):
    """The steps under each heading that has any."""
    found, heading = {}, None
    for match in HEADING_OR_BLOCK.finditer(page.read_text()):
        if match["heading"]:
            heading = match["heading"]
        elif not match["not_run"]:
            found.setdefault(heading, []).extend(_steps(match["language"], match["text"]))
    return found


def _steps(language, text):
    if language != "console":
        return [Step(text)]
    before, *exchanges = re.split(r"^\$ ", text, flags=re.MULTILINE)
    assert not before, f"output without a command: {before}"
    return [Step(*exchange.split("\n", 1)) for exchange in exchanges]


def only_section(page):
    """For a page that one test covers. It fails if the page grows another section of commands."""
    (steps,) = sections(page).values()
    return steps


# browsers/ runs the other commands of the README.
QUICK_START = sections(README)["Quick start"]
