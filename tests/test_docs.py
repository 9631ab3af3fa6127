"""The links in the manual, and the workflow that the README shows."""

import re

import pytest

from tests.support.project import REPOSITORY

PAGES = sorted(
    path
    for pattern in ("*.md", "docs/**/*.md", "examples/*.md")
    for path in REPOSITORY.glob(pattern)
)


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_the_readme_links_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    pages = [path.relative_to(REPOSITORY) for path in REPOSITORY.glob("docs/**/*.md")]
    assert pages and [page for page in pages if f"({page})" not in readme] == []


def test_the_readme_shows_the_workflow_that_init_writes():
    workflow = (REPOSITORY / "templates/init/workflow.yml").read_text()
    assert workflow in (REPOSITORY / "README.md").read_text()
