import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from rapcal_hf.heads.card import render_card
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.verdict import Verdict, read_verdict

STORED = Verdict(["Ten rows."], ["Nothing."], [], "Go on.", ["rapcal x --model {head} --out {head}-2"]).stored("f00d")


def test_a_verdict_holds_only_for_the_head_that_it_was_given_on():
    assert read_verdict({"verdict": STORED}, "f00d").learned == ["Ten rows."]
    assert read_verdict({"verdict": STORED}, "f00e") is None
    assert read_verdict({}, "f00d") is None


@pytest.mark.parametrize("folder", ["head", "my heads/it's $HOME; ls/", "-head", "."])
def test_a_command_names_the_folder_whatever_that_is_called(folder):
    (command,) = read_verdict({"verdict": STORED}, "f00d", folder).commands
    _, _, _, head, _, out = shlex.split(command)
    assert not head.startswith("-")
    assert Path(head).resolve() == Path(folder).resolve()
    assert Path(out).resolve() == Path(f"{Path(folder).resolve()}-2")


@pytest.mark.parametrize("verdict", [{"verdict": STORED}, {}])
def test_the_card_names_a_teacher_as_text(verdict):
    teacher = {"name": "column:`<img src=x>`", "rows": 9, "failed": 0, "trust": "as it is", "source_rows": 0}
    config = HeadConfig.without_backbone("token_probs", training={"stage": "adapt", "teachers": [teacher], **verdict})
    card = render_card(config, has_diagram=False, fingerprint="f00d")
    inline = [child for block in MarkdownIt().parse(card) for child in block.children or ()]
    assert [part.type for part in inline if "img" in part.content] == ["code_inline"]
    assert ("rapcal x --model path/to/head --out path/to/head-2" in card) == bool(verdict)
