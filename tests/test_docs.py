"""The docs' links lead somewhere, and they name every flag."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from orchestrator.__main__ import COMMANDS

ROOT = Path(__file__).parents[1]
DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS, *sorted(ROOT.glob("tasks/**/*.md"))]
SOURCES = [
    "Makefile",
    "*.txt",
    "*.toml",
    "orchestrator/**/*.py",
    "orchestrator/**/*.html",
    "benchmarks/**/*.py",
]
SOURCES += ["benchmarks/**/*.yaml", "search_spaces/*.yaml", "tasks/*.yaml"]


def prose(page):
    """Without fenced code, where a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings, where a repeated one is numbered."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    names = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{count}" if (count := names[:at].count(name)) else name for at, name in enumerate(names)}


def resolves(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_relative_link_resolves(page):
    links = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    assert [link for link in links if "://" not in link and not resolves(link, page)] == []


def test_each_page_that_the_source_names_exists():
    named = [
        (str(file.relative_to(ROOT)), link)
        for pattern in SOURCES
        for file in ROOT.glob(pattern)
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
    ]
    assert named
    assert [(file, link) for file, link in named if not resolves(link, ROOT / "README.md")] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_each_flag_is_named(command):
    named = {flag for page in DOCS for flag in re.findall(r"--[\w-]+", page.read_text(encoding="utf-8"))}
    actions = import_module(f"orchestrator.{command}").parser()._actions
    flags = {flag for action in actions for flag in action.option_strings if flag.startswith("--")}
    assert flags - named == set()
