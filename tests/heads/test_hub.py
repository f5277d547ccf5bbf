"""Uploading heads and loading them again, through the real client and a Hub on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard, constants
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM

from rapcal_hf import (
    CalibratedCausalLM,
    CalibrationHead,
    EMCalibrationConfig,
    EMCalibrationTrainer,
    RankPushConfig,
    RankPushTrainer,
    check,
    workflows,
)
from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.errors import HeadError, InputError
from tests.support.heads import ROWS, random_head
from tests.support.mock_hub import TOKEN, serving_hub
from tests.support.tiny import labelled_rows, save_backbone, scored_rows

CORE = {"README.md", "calibration_config.json", "calibration_head.safetensors"}
FROZEN, WITH_LORA = CORE | {"config.json"}, CORE | {"adapter_config.json", "adapter_model.safetensors"}
load = CalibratedCausalLM.from_pretrained


@pytest.fixture
def hub(tmp_path, backbone_folder):
    with serving_hub(tmp_path / "home") as hub:
        hub.add("org/tiny", backbone_folder)
        yield hub


def usage_example(files, name="README.md"):
    return re.search(r"```python\n(.*?)```", files[name].decode(), re.DOTALL)[1]


def assert_nothing_leaked(repo, tmp_path, rows=()):
    secrets = [TOKEN, str(tmp_path.parent), *(row["question"] for row in rows)]
    for files in repo.commits.values():
        assert [(name, text) for name in files for text in secrets if text.encode() in files[name]] == []


def test_from_a_csv_to_the_hub_to_a_clean_process(hub, tmp_path, capsys):
    rows, folder = labelled_rows(30), tmp_path / "head"
    write_table(rows, tmp_path / "mine.csv")
    fit = ["fit", "--model", "org/tiny", "--data", f"{tmp_path}/mine.csv", "--out", str(folder), "--examples", "none"]
    assert main([*fit, "--use_peft", "--lora_r", "2", "--learning_rate", "0.01", "--num_train_epochs", "1"]) == 0
    (folder / "notes.txt").write_text("private")
    hub.requests.clear()
    assert main(["push", "--model", str(folder), "--repo", "you/head", "--license", "mit", "--public"]) == 0
    assert f"{hub.url}/you/head/commit/" in capsys.readouterr().out
    assert not [request for request in hub.requests if "org/tiny" in request]
    files = hub.repos["you/head"].files()
    assert set(files) == WITH_LORA | {"reliability.png"}
    assert_nothing_leaked(hub.repos["you/head"], tmp_path, rows)
    metadata = ModelCard(files["README.md"].decode()).data
    assert (metadata.base_model, metadata.license) == ("org/tiny", "mit")

    expected = load(folder).answer("What gas do plants give off?")
    environment = {**os.environ, **hub.environment(tmp_path / "clean"), "HF_TOKEN": ""}
    script = [sys.executable, "-c", usage_example(files)]
    printed = subprocess.run(script, env=environment, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    text, confidence = printed.decode().rsplit(" ", 1)
    assert (text, float(confidence)) == (expected.text, pytest.approx(expected.confidence, rel=1e-5, abs=0))


def test_a_ready_head_is_pushed_by_name_and_its_card_checks_a_reply(hub, capsys):
    workflows.push("builtin:grounding", repo_id="you/checker")
    files = hub.repos["you/checker"].files()
    assert set(files) - {"reliability.png"} == FROZEN
    assert 'model="you/checker"' in usage_example(files)
    exec(usage_example(files))
    (span,) = check("It opens at 8.", context="The shop opens at 9.").spans
    assert capsys.readouterr().out == f"{span.text} {span.confidence} {span.evidence}\n"


def test_a_head_keeps_the_backbone_commit_that_it_was_trained_on(hub, tmp_path):
    model = random_head("org/tiny", lora=True)
    model.push_to_hub("head")
    hub.add("org/tiny", save_backbone(tmp_path / "retrained", seed=1))
    assert load("you/head", cache_dir=tmp_path / "empty").score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-6)
    with pytest.raises(HeadError, match="its weights are different"):
        load("you/head", backbone="org/tiny")


def test_revisions_and_subfolders_hold_separate_heads(hub):
    places = [{}, {"revision": "v2"}, {"subfolder": "domains/law"}]
    models = [random_head("org/tiny", lora=bool(seed), seed=seed) for seed in range(3)]
    commits = [model.push_to_hub("you/head", **place) for model, place in zip(models, places, strict=True)]
    for model, place in zip(models, places, strict=True):
        assert load("you/head", **place).score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-6)
    assert 'subfolder="domains/law"' in usage_example(hub.repos["you/head"].files(), "domains/law/README.md")
    models[0].load_head("you/head", "second", revision=commits[1].oid)
    models[0].set_head("second")
    assert models[0].score(ROWS) == pytest.approx(models[1].score(ROWS), abs=1e-6)


def test_a_private_head_needs_the_token_and_then_loads_offline(hub, monkeypatch):
    model = random_head("org/tiny", lora=True)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(InputError, match=r"Could not upload to you/head.*hf auth login"):
        model.push_to_hub("you/head")
    model.push_to_hub("you/head", private=True, token=TOKEN)
    with pytest.raises(InputError, match="hf auth login"):
        load("you/head")
    load("you/head", token=TOKEN)
    hub.requests.clear()
    assert load("you/head", local_files_only=True).score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-6)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load("you/head").score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-6)
    assert hub.requests == []


def test_plain_peft_opens_the_lora(hub):
    model = random_head("org/tiny", lora=True)
    model.push_to_hub("you/head")
    base, ids = AutoModelForCausalLM.from_pretrained("org/tiny"), torch.tensor([[5, 270, 280]])
    before = base(ids).logits
    after = PeftModel.from_pretrained(base, "you/head")(ids).logits
    assert torch.equal(after, model(ids).logits)
    assert not torch.allclose(after, before)


def test_a_new_head_replaces_the_files_of_the_other_layout_but_never_another_model(hub, head_folder):
    workflows.push(head_folder, repo_id="you/head")
    repo = hub.repos["you/head"]
    assert set(repo.files()) == FROZEN | {"reliability.png"}
    repo.commit({**repo.files(), "LICENSE": b"MIT"})
    random_head("org/tiny", lora=True).push_to_hub("you/head")
    assert set(repo.files()) == WITH_LORA | {"LICENSE"}
    model = random_head("org/tiny")
    model.push_to_hub("you/head")
    assert set(repo.files()) == FROZEN | {"LICENSE"}
    with pytest.raises(InputError, match="holds another model"):
        model.push_to_hub("org/tiny")
    assert len(hub.repos["org/tiny"].commits) == 1


def test_a_local_backbone_leaves_no_path(hub, backbone_folder, tmp_path):
    model = random_head(backbone_folder, lora=True)
    model.head.config.grader = f"nli:{tmp_path}/judge"
    model.head.config.training["domains"] = [f"{tmp_path}/quiz (train)", "allenai/sciq (train)"]
    model.save_pretrained(tmp_path / "head", push_to_hub=True)
    assert_nothing_leaked(hub.repos["you/head"], tmp_path)
    with pytest.raises(HeadError, match="backbone="):
        load("you/head")
    found = load("you/head", backbone=backbone_folder)
    assert found.score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-6)
    assert found.head.config.training["domains"] == ["allenai/sciq (train)"]
    found.save_pretrained(tmp_path / "again")
    assert load(tmp_path / "again").score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-6)
    workflows.push(tmp_path / "head", repo_id="you/head", backbone="org/tiny")
    assert load("you/head").score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-6)


def test_an_edited_card_is_kept(hub, head_folder, tmp_path):
    card = shutil.copytree(head_folder, tmp_path / "head") / "README.md"
    card.write_text(card.read_text().replace("tags:", "language: en\ntags:") + "\nMy own remarks.\n")
    workflows.push(card.parent, repo_id="you/head", tags=["law"])
    files = hub.repos["you/head"].files()
    found = ModelCard(files["README.md"].decode())
    assert (found.data.language, found.data.tags[-1]) == ("en", "law")
    assert "My own remarks." in found.text
    assert '"you/head"' in usage_example(files)


def test_a_head_without_a_backbone(hub, capsys):
    rows = [{**row, "token_probs": [row["confidence"], 0.9]} for row in scored_rows(30)]
    head = workflows.fit(rows, held_out=0, num_train_epochs=1)
    head.push_to_hub("you/api")
    assert CalibrationHead.from_pretrained("you/api").score(rows) == head.score(rows)
    capsys.readouterr()
    exec(usage_example(hub.repos["you/api"].files()))
    assert json.loads(capsys.readouterr().out) == head.score([{"token_probs": [0.9, 0.8]}])


@pytest.mark.parametrize("lost", ["calibration_config.json", "adapter_model.safetensors"])
def test_an_incomplete_repo_is_refused(hub, lost):
    random_head("org/tiny", lora=True).push_to_hub("you/head")
    repo = hub.repos["you/head"]
    repo.commit({name: data for name, data in repo.files().items() if name != lost})
    with pytest.raises(HeadError, match=lost):
        load("you/head")


@pytest.mark.parametrize(
    ("kind", "config"), [(EMCalibrationTrainer, EMCalibrationConfig), (RankPushTrainer, RankPushConfig)]
)
def test_a_trainer_uploads_whole_heads_and_nothing_else(hub, tmp_path, kind, config):
    rows = scored_rows(8)
    settings = {"num_train_epochs": 2, "save_strategy": "epoch", "learning_rate": 0.01, "hub_always_push": True}
    args = config(output_dir=str(tmp_path / "run"), push_to_hub=True, hub_token=TOKEN, **settings)
    trainer = kind(random_head("org/tiny"), args, train_dataset=rows, peft_config=LoraConfig(r=2))
    trainer.train()
    trainer.create_model_card(license="mit")
    commit = trainer.push_to_hub(dataset_name="allenai/sciq", blocking=False).result()
    repo = hub.repos["you/run"]
    assert commit.oid == repo.resolve("main")
    assert [set(files) for files in repo.commits.values()] == [set(), WITH_LORA, WITH_LORA, WITH_LORA]
    assert_nothing_leaked(repo, tmp_path, rows)
    metadata = ModelCard(repo.files()["README.md"].decode()).data
    assert (metadata.license, metadata.datasets) == ("mit", ["allenai/sciq"])
    assert load("you/run").score(ROWS) == pytest.approx(trainer.model.score(ROWS), rel=1e-5)


def test_checkpoints_are_never_uploaded(hub, tmp_path):
    args = EMCalibrationConfig(output_dir=str(tmp_path / "run"), push_to_hub=True, hub_strategy="checkpoint")
    with pytest.raises(InputError, match="would upload pickles"):
        EMCalibrationTrainer(random_head("org/tiny"), args, train_dataset=scored_rows(8))


def test_fit_pushes_the_head_with_its_figures(hub, tmp_path):
    write_table(labelled_rows(20), tmp_path / "rows.csv")
    words = f"fit --model org/tiny --data {tmp_path}/rows.csv --out {tmp_path}/head --examples none --push_to_hub"
    assert main([*words.split(), "--hub_model_id", "you/fitted", "--num_train_epochs", "1"]) == 0
    assert CalibrationHead.from_pretrained("you/fitted").config.training["held_out"]["n"] == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model {backbone} --repo you/head", "Found no calibration head"),
        ("--model {head}/missing --repo you/head", "is not a folder"),
        ("--model {head} --repo a/b/c", "Expected a repo id"),
        ("--model {head} --repo you/head --backbone {backbone}", "Hub id"),
        ("--model {head} --repo you/head --subfolder ../up", "inside the repo"),
    ],
)
def test_a_mistake_uploads_nothing(hub, backbone_folder, head_folder, capsys, flags, message):
    assert main(["push", *flags.format(backbone=backbone_folder, head=Path(head_folder)).split()]) == 2
    assert message in capsys.readouterr().err
    assert list(hub.repos) == ["org/tiny"]


def test_a_plain_backbone_has_nothing_to_upload(hub):
    with pytest.raises(InputError, match="no trained head"):
        load("org/tiny").push_to_hub("you/head")


@pytest.mark.parametrize(
    ("flags", "top", "cause"),
    [
        (["--license", "nonsense"], "", '"license" must be one of'),
        ([], "license: nonsense\n", '"license" must be one of'),
        ([], "tags: [unclosed\n", "is not valid"),
    ],
)
def test_invalid_card_metadata_is_refused_before_the_repo_is_made(
    hub, head_folder, tmp_path, capsys, flags, top, cause
):
    card = shutil.copytree(head_folder, tmp_path / "head") / "README.md"
    card.write_text(card.read_text().replace("---\n", f"---\n{top}", 1))
    assert main(["push", "--model", str(card.parent), "--repo", "you/head", *flags]) == 2
    assert cause in capsys.readouterr().err
    assert "you/head" not in hub.repos


def test_a_released_head_with_its_untouched_card_uploads_a_new_card(hub, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "released" / "v1" / "token_probs", tmp_path / "head")
    shutil.copy(Path(__file__).parent / "released_cards" / "token_probs.md", folder / "README.md")
    workflows.push(folder, repo_id="you/head")
    assert CalibrationHead.from_pretrained(folder).fingerprint in hub.repos["you/head"].files()["README.md"].decode()


@pytest.fixture
def clinic_head(hub, tmp_path):
    """A head of the task `choice` with the user's examples, the rows' options and a file's name."""
    rows = [
        {"question": row["question"], "choices": ["stage two", "remission"], "answers": ["remission"]}
        for row in labelled_rows(30)
    ]
    write_table(rows, data := tmp_path / "acme-oncology-patients.jsonl")
    options = {"examples": [("Who is ill?", "Ann", "Ann has a fever.")]}
    workflows.fit(data, model="org/tiny", task="choice", model_options=options, out=tmp_path / "head")
    return tmp_path / "head"


@pytest.mark.parametrize(("flags", "access"), [([], "private"), (["--public"], "public")])
def test_a_push_is_private_lists_the_users_text_and_names_no_file(hub, clinic_head, capsys, flags, access):
    assert main(["push", "--model", str(clinic_head), "--repo", "you/head", *flags]) == 0
    said, repo = capsys.readouterr().err, hub.repos["you/head"]
    assert repo.private is (access == "private")
    for text in (f"you/head is {access}", "Who is ill?", "Ann has a fever.", "stage two"):
        assert text in said
    assert not [name for name, content in repo.files().items() if b"oncology" in content]


def test_models_and_trainers_make_private_repos_too(hub, tmp_path):
    random_head("org/tiny").push_to_hub("you/model")
    args = EMCalibrationConfig(tmp_path / "trained", push_to_hub=True, disable_tqdm=True)
    EMCalibrationTrainer("org/tiny", args, train_dataset=labelled_rows(20)).push_to_hub()
    assert [hub.repos[f"you/{name}"].private for name in ("model", "trained")] == [True, True]


def test_a_private_push_refuses_a_public_repo(hub, clinic_head):
    hub.add("you/open")
    with pytest.raises(InputError, match="you/open exists and is public"):
        workflows.push(clinic_head, repo_id="you/open", private=True)
    assert hub.repos["you/open"].files() == {}


def test_an_edited_card_of_an_earlier_release_loses_the_files_name(hub, clinic_head):
    (clinic_head / "README.md").write_text("# Ours\n\n- Domains: `acme-oncology-patients.jsonl`\n")
    workflows.push(clinic_head, repo_id="you/head")
    assert "# Ours\n\n- Domains: `local`" in hub.repos["you/head"].files()["README.md"].decode()


def test_a_card_that_was_edited_on_the_hub_needs_force(hub, clinic_head):
    for _ in range(2):
        workflows.push(clinic_head, repo_id="you/head")
    repo = hub.repos["you/head"]
    repo.commit({**repo.files(), "README.md": repo.files()["README.md"].replace(b"## Use", b"Ask Ann.\n\n## Use")})
    with pytest.raises(InputError, match=r"The card of you/head was edited.*--force"):
        workflows.push(clinic_head, repo_id="you/head")
    assert b"Ask Ann." in repo.files()["README.md"]
    assert main(["push", "--model", str(clinic_head), "--repo", "you/head", "--force"]) == 0
    assert b"Ask Ann." not in repo.files()["README.md"]


def test_a_card_that_an_earlier_release_uploaded_is_replaced(hub, clinic_head, tmp_path):
    earlier = shutil.copytree(Path(__file__).parents[1] / "release/c7c01f5/calibrate/out", tmp_path / "earlier")
    text = (earlier / "README.md").read_text().replace('"path/to/head"', '"you/head"')
    (earlier / "README.md").write_text(text.replace("library_name", "license: mit\nlibrary_name"))
    hub.add("you/head", earlier)
    workflows.push(clinic_head, repo_id="you/head")
    assert b"org/tiny" in hub.repos["you/head"].files()["README.md"]
