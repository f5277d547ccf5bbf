import re
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from rapcal_hf import CalibratedCausalLM, CalibrationHead, workflows
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.redaction import public_config
from tests.support.heads import random_head
from tests.support.tiny import SHORT_PROMPT, scored_rows


def test_the_card_has_the_held_out_figures_and_an_example_that_runs(head_folder, backbone_folder, capsys):
    text = Path(head_folder, "README.md").read_text()
    training = CalibrationHead.from_pretrained(head_folder).config.training
    for label, key in (("this head", "held_out"), ("(no training)", "held_out_likelihood")):
        cells = " | ".join(f"{100 * training[key][name]:.1f}" for name in ("ece", "brier", "auroc"))
        assert f"{label} | {cells} |" in text
    assert "](reliability.png)" in text
    assert Path(head_folder, "reliability.png").read_bytes().startswith(b"\x89PNG")
    assert backbone_folder not in text
    example = re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]
    exec(example.replace("path/to/head", head_folder).replace("path/to/backbone", backbone_folder))
    answer = CalibratedCausalLM.from_pretrained(head_folder).answer("What gas do plants give off?")
    assert capsys.readouterr().out == f"{answer.text} {answer.confidence}\n"


def test_an_adapted_head_claims_no_measurement(backbone_folder, tmp_path):
    workflows.adapt(scored_rows(12), model=backbone_folder, out=tmp_path, model_options=SHORT_PROMPT)
    text = (tmp_path / "README.md").read_text()
    assert "Nothing is verified" in text
    assert "AUROC" not in text
    assert not (tmp_path / "reliability.png").exists()


def test_a_users_text_stays_text(backbone_folder, tmp_path):
    text = "``` `x`\n---\n# Title <img src=x> ![a](b) {{ 7 * 7 }} | é\n````"
    model = random_head(backbone_folder, instruction=text, examples=[(text, text)], template=text + "{question}")
    model.head.config.training["domains"] = [text, "allenai/sciq (train)"]
    model.head.config.grader = "`<b>`"
    model.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    blocks = MarkdownIt().parse(card.text)
    inline = [child for block in blocks for child in block.children or ()]
    fenced = [block.content for block in blocks if block.info == "text"]
    assert fenced == [f"{text}\n", f"{text}\n{text}\n", text + "{question}\n"]
    assert {" ".join(text.split()), "`<b>`"} <= {part.content for part in inline if part.type == "code_inline"}
    assert not {"image", "html_inline", "html_block", "hr"} & {part.type for part in blocks + inline}
    assert card.data.datasets == ["allenai/sciq"]


@pytest.mark.parametrize(
    ("local", "public"),
    [
        ("/home/ann/my data/quiz (train)", "quiz (train)"),
        ("~/quiz.csv", "quiz.csv"),
        (r"C:\Users\ann\quiz.csv", "quiz.csv"),
        ("clients/acme/quiz.csv", "quiz.csv"),
        ("allenai/sciq (train[:10])", "allenai/sciq (train[:10])"),
    ],
)
def test_a_domain_keeps_its_name_and_loses_its_folders(local, public):
    config = HeadConfig(grader="nli:../models/judge", training={"domains": [local], "source": "org/model"})
    found = public_config(config)
    assert (found.training, found.grader) == ({"domains": [public], "source": "org/model"}, "nli:judge")
    assert config.training["domains"] == [local]
