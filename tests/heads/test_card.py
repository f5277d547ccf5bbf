import re
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from rapcal_hf import CalibratedCausalLM, CalibrationHead, workflows
from rapcal_hf.cli._printing import print_held_out
from rapcal_hf.heads import storage
from rapcal_hf.heads.card import is_generated, render_card
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.privacy import own_text, public_config
from rapcal_hf.heads.records import held_out_metrics
from rapcal_hf.heads.storage import read_config
from rapcal_hf.readers.entailment import EntailmentReader
from tests.support.heads import random_head
from tests.support.quoting import quoting_head
from tests.support.tiny import SHORT_PROMPT, scored_rows


def test_the_card_has_the_held_out_figures_and_an_example_that_runs(head_folder, backbone_folder, capsys):
    text = Path(head_folder, "README.md").read_text()
    training = CalibrationHead.from_pretrained(head_folder).config.training
    for label, key in (("this head", "held_out"), ("(no training)", "held_out_likelihood")):
        low, high = training["held_out_intervals"][key]["ece"]
        assert f"{label} | {100 * training[key]['ece']:.1f} ({100 * low:.1f} to {100 * high:.1f}) |" in text
    accuracy = training["held_out"]["accuracy"]
    assert f"| a constant | 0.0 (0.0 to 0.0) | {100 * accuracy * (1 - accuracy):.1f} (" in text
    assert "](reliability.png)" in text
    assert Path(head_folder, "reliability.png").read_bytes().startswith(b"\x89PNG")
    assert f"Fingerprint: `{CalibrationHead.from_pretrained(head_folder).fingerprint}`" in text
    assert backbone_folder not in text
    example = re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]
    exec(example.replace("path/to/head", head_folder).replace("path/to/backbone", backbone_folder))
    answer = CalibratedCausalLM.from_pretrained(head_folder).answer("What gas do plants give off?")
    assert capsys.readouterr().out == f"{answer.text} {answer.confidence}\n"


@pytest.mark.parametrize(
    ("wrong_at", "sentence"), [(0.99, "This head is no better than a constant"), (0.2, "This head beats a constant")]
)
def test_the_card_and_the_terminal_say_plainly_whether_a_constant_would_do(wrong_at, sentence, capsys):
    rows = [{"confidence": 0.99 if i % 3 else wrong_at, "likelihood": 0.003, "correct": i % 3 > 0} for i in range(90)]
    training = held_out_metrics(rows)
    assert f"**{sentence}" in render_card(
        HeadConfig.without_backbone("token_probs", training=training), has_diagram=False, fingerprint="f00d"
    )
    print_held_out(training, "head")
    printed = capsys.readouterr().out
    assert sentence in printed
    assert re.search(r"\na constant +0\.0 .* 22\.2 \(", printed)


@pytest.mark.parametrize("name", ["linear", "mlp_lora", "token_probs"])
def test_an_untouched_card_of_the_release_is_known_and_its_head_gets_a_new_one(name):
    config = public_config(read_config(folder := Path(__file__).parent / "released" / "v1" / name))
    text = (Path(__file__).parent / "released_cards" / f"{name}.md").read_text()
    new = render_card(config, has_diagram="held_out" in config.training, fingerprint="f00d")
    assert all(is_generated(card, folder) for card in (text, text.replace("\n", "\r\n")))
    assert not is_generated(text.replace("## Limits", "Ask Ann first.\n\n## Limits"), folder)
    assert "- Task: `short`\n- Fingerprint: `f00d`" in new
    assert ("| a constant |" in new) == ("held_out" in config.training)


def test_a_ready_heads_card_names_its_encoder_and_data_and_calls_check(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(storage, "BUILTIN_FOLDER", tmp_path)
    head = quoting_head(datasets=[{"name": "RAGTruth", "license": "MIT", "rows": 1200}, {"name": "B", "license": "0"}])
    head.save_pretrained(tmp_path / "quotes")
    text = (tmp_path / "quotes/README.md").read_text()
    assert "- `acme/encoder`, licence: `MIT`\n" in text
    assert "- `RAGTruth`, licence: `MIT`, 1,200 rows\n- `B`, licence: `0`\n" in text
    assert 'model="builtin:quotes")' in text
    location = f'"{tmp_path}", subfolder="quotes"'
    for card in (text, render_card(head.config, has_diagram=False, fingerprint="f00d", location=location)):
        exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1])
        assert re.fullmatch(r"It opens at 8\. 0\.047\d+ \[\]\n", capsys.readouterr().out)


def test_a_readers_local_model_is_off_the_card_and_is_disclosed():
    reader = {"type": "entailment", "config": {"model": "/home/ann/nli"}, "statistics": EntailmentReader.statistics}
    config = HeadConfig(reads="prediction", statistics=(), task="chat", readers=[reader])
    assert "/home/ann" not in (card := render_card(config, has_diagram=False, fingerprint="f00d"))
    assert "- A local model, licence: see its own card" in card
    assert list(own_text(config)) == ['the paths of its readers\' models: ["/home/ann/nli"]']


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
    teacher = {"name": "column:`<b>`", "rows": 1, "failed": 0, "trust": "learned", "source_rows": 1}
    model.head.config.training |= {"stage": "adapt", "teachers": [teacher]}
    model.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    blocks = MarkdownIt().parse(card.text)
    inline = [child for block in blocks for child in block.children or ()]
    fenced = [block.content for block in blocks if block.info == "text"]
    assert fenced == [f"{text}\n", f"{text}\n{text}\n", text + "{question}\n"]
    assert "column:`<b>`" in {part.content for part in inline if part.type == "code_inline"}
    assert not {"image", "html_inline", "html_block", "hr"} & {part.type for part in blocks + inline}
    assert card.data.datasets == ["allenai/sciq"]


@pytest.mark.parametrize(
    "local", ["/home/ann/my data/quiz (train)", "~/quiz.csv", r"C:\Users\ann\quiz.csv", "acme/quiz.csv", "quiz"]
)
def test_no_local_name_is_public(local):
    teachers = [{"name": name} for name in (local, f"nli:{local}", "quiz.checks:is_right", "api:/models/quiz.gguf")]
    training = {"domains": [local, "allenai/sciq (train[:10])"], "teachers": [*teachers, {"name": "samples:5"}]}
    config = HeadConfig(grader="quiz_graders:is_right", training=training)
    found = public_config(config)
    assert "quiz" not in found.to_json_string()
    assert found.training["domains"] == ["allenai/sciq (train[:10])"]
    assert [teacher["name"] for teacher in found.training["teachers"]] == ["local", "nli", "local", "api", "samples:5"]
    assert config.training["domains"][0] == local
