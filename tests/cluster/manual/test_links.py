"""Every link between the pages leads somewhere."""

import re

from harness import lab

from .support.pages import HEADING_OR_BLOCK, README

PAGES = [README, *sorted((lab.CHECKOUT / "docs").rglob("*.md"))]


def links(page):
    """Pairs of file and anchor, for the links that stay in the checkout."""
    for target in re.findall(r"\]\(([^)\s]+)\)", page.read_text()):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = [match["heading"] for match in HEADING_OR_BLOCK.finditer(page.read_text())]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings if text}


def test_each_link_leads_to_a_file_and_its_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]

    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} == {README}
