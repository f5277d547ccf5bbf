"""The code that the README and the pages under docs/ show."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_MARKDOWN = MarkdownIt().enable("table")


def code_blocks(text, language):
    return [token.content for token in _MARKDOWN.parse(text) if token.type == "fence" and token.info == language]


def inline_code(text):
    inline = (child for token in _MARKDOWN.parse(text) for child in token.children or ())
    return [child.content for child in inline if child.type == "code_inline"]


def run_in_order(blocks, where, **given):
    """Run blocks of Python in one namespace, as a reader who follows the page would, and return the namespace."""
    names = {"__name__": "example", **given}
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{where}, block {number}", "exec"), names)
    return names
