"""Reads the code blocks of docs/recipes.md, so that the tests run what the page says."""

import re

from sandbox import ROOT

PAGE = (ROOT / "docs/recipes.md").read_text()
SECTIONS = dict(re.findall(r"^## ([^\n]+)\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S))


def blocks_in(title, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", SECTIONS[title], re.M | re.S)


def save_files(folder):
    """Saves each block that the page tells its reader to save."""
    pattern = r"Save\s+(?:it|this)\s+as\s+`([^`]+)`:\n\n```\w+\n(.*?)^```$"
    for name, text in re.findall(pattern, PAGE, re.M | re.S):
        (folder / name).write_text(text)
