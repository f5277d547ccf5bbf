"""Several heads on one backbone, and the checks that a head belongs to it."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from rapcal_hf import CalibratedCausalLM, workflows
from rapcal_hf.core.prompt_config import UnopenedPromptConfig
from rapcal_hf.errors import HeadError, InputError
from tests.support.heads import ROWS, fine_tuned, random_head
from tests.support.tiny import CHAT_TEMPLATE, SHORT_PROMPT, labelled_rows, save_backbone, tiny_tokenizer, trl_template

load = CalibratedCausalLM.from_pretrained
IDS = torch.tensor([[5, 270, 280]])
HEADS = {
    "frozen": {},
    "law v1.0": {"lora": True, "instruction": "Cite."},
    "attention": {"lora": {"r": 3, "target_modules": ["q_proj", "up_proj"]}, "examples": []},
}


def behaviour(model):
    model.backend.clear_cache()  # What is read from it can differ in the last bit.
    return model.render_prompt("ba?"), model.answer(ROWS[:2]), model.score(ROWS)


@pytest.fixture(scope="module")
def saved(backbone_folder, tmp_path_factory):
    """Each head's folder, and how it behaves alone."""
    found = {}
    for seed, (name, options) in enumerate(HEADS.items()):
        model, folder = random_head(backbone_folder, seed=seed, **options), tmp_path_factory.mktemp("head")
        model.save_pretrained(folder)
        found[name] = folder, behaviour(model)
    return found


def assert_alike(found, expected):
    """Beside another head's LoRA, layers are not fused, and round otherwise."""
    assert (found[0], [answer.text for answer in found[1]]) == (expected[0], [answer.text for answer in expected[1]])
    assert found[2] == pytest.approx(expected[2], rel=1e-4)


def test_each_head_behaves_as_it_does_alone(backbone_folder, saved, tmp_path):
    model = load(backbone_folder, **SHORT_PROMPT)
    plain, weights, generator = behaviour(model), list(model.backbone.state_dict()), torch.get_rng_state()
    for name, (folder, _) in saved.items():
        model.load_head(folder, name=name)
    assert torch.equal(torch.get_rng_state(), generator)
    assert_alike(behaviour(model), plain)
    for name in ("attention", "frozen", "law v1.0", "attention"):
        model.set_head(name)
        assert_alike(behaviour(model), saved[name][1])
    model.delete_head("law v1.0")
    model.save_pretrained(tmp_path)
    assert behaviour(model) == behaviour(load(tmp_path)) == saved["attention"][1]
    model.load_head(saved["law v1.0"][0], name="again")
    model.set_head("again")
    assert behaviour(model) == saved["law v1.0"][1]
    model.set_head("default")
    for name in ("attention", "again", "frozen"):
        model.delete_head(name)
    assert (model.head_names, behaviour(model), list(model.backbone.state_dict())) == (["default"], plain, weights)


@pytest.mark.parametrize(
    ("architecture", "lora"), [("llama", {"modules_to_save": ["lm_head"]}), ("gpt2", True), ("mixtral", True)]
)
def test_other_kinds_of_adapter_switch_off_and_on(tmp_path, architecture, lora):
    backbone = save_backbone(tmp_path / "backbone", architecture)
    alone = random_head(backbone, lora=lora)
    alone.backbone.get_output_embeddings().weight.mul_(1.5 if architecture == "llama" else 1.0)
    alone.save_pretrained(tmp_path / "head")
    model = load(backbone, **SHORT_PROMPT)
    plain = model(IDS).logits
    for name in ("one", "two"):
        model.load_head(tmp_path / "head", name=name)
    assert torch.equal(model(IDS).logits, plain)
    model.set_head("two")
    model.delete_head("one")
    assert torch.equal(model(IDS).logits, alone(IDS).logits)
    model.set_head("default")
    model.delete_head("two")
    assert torch.equal(model(IDS).logits, plain)


def test_names_are_checked(saved):
    model = load(saved["frozen"][0])
    with pytest.raises(InputError, match="already loaded"):
        model.load_head(saved["attention"][0])
    with pytest.raises(InputError, match="The loaded ones are: default"):
        model.set_head("other")
    with pytest.raises(InputError, match="in use"):
        model.delete_head("default")


@pytest.mark.parametrize("host", ["plain", "with a head's LoRA"])
@pytest.mark.parametrize("fault", ["tensor", "targets"])
def test_a_refused_head_changes_nothing(backbone_folder, saved, tmp_path, host, fault):
    broken = shutil.copytree(saved["attention"][0], tmp_path / "broken")
    if fault == "tensor":
        path = broken / "adapter_model.safetensors"
        save_file(dict(list(load_file(path).items())[1:]), path)
    else:
        # PEFT adapts the first of these, and then fails on the second.
        path = broken / "adapter_config.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), "target_modules": ["q_proj", "norm"]}))
    name = "new" if host == "with a head's LoRA" else "default"
    model = load(backbone_folder, **SHORT_PROMPT) if host == "plain" else load(saved["law v1.0"][0])
    before = behaviour(model), list(model.state_dict()), model.digest()
    with pytest.raises(HeadError, match=path.name):
        model.load_head(broken, name=name)
    assert (behaviour(model), list(model.state_dict()), model.digest()) == before
    model.load_head(saved["attention"][0], name=name)
    model.set_head(name)
    assert behaviour(model) == saved["attention"][1]


@pytest.mark.parametrize(
    ("other", "message"), [({"seed": 1}, "weights are different"), ({"architecture": "gpt2"}, "model_type is gpt2")]
)
def test_another_backbone_is_refused(saved, tmp_path, other, message):
    with pytest.raises(HeadError, match=message):
        load(saved["frozen"][0], backbone=save_backbone(tmp_path, **other))


def test_another_prompt_is_refused_and_another_dtype_is_not(saved):
    folder, (_, _, scores) = saved["law v1.0"]
    with pytest.raises(HeadError, match="chat template"):
        load(folder, tokenizer=tiny_tokenizer("Note\n" + CHAT_TEMPLATE))
    with pytest.raises(HeadError, match="only with the prompt"):
        load(folder, instruction="Other.")
    assert load(folder, dtype=torch.bfloat16).score(ROWS) == pytest.approx(scores, abs=0.02)


def test_a_loaded_backbone_serves_several_models(backbone_folder, saved):
    backbone = AutoModelForCausalLM.from_pretrained(backbone_folder)
    models = {name: load(saved[name][0], backbone=backbone) for name in ("attention", "frozen")}
    assert {name: behaviour(model) for name, model in models.items()} == {name: saved[name][1] for name in models}
    get_peft_model(backbone, LoraConfig(r=2))
    with pytest.raises(InputError, match="already carries a LoRA"):
        load(saved["frozen"][0], backbone=backbone)


@pytest.mark.parametrize("setting", [{"bias": "all"}, {"init_lora_weights": "pissa"}])
def test_a_lora_that_would_change_the_shared_backbone_is_refused(backbone_folder, setting):
    with pytest.raises(InputError, match="changes the backbone itself"):
        random_head(backbone_folder, lora=setting)


@pytest.mark.parametrize("setting", [{"r": 0}, {"lora_dropout": 2.0}, {"target_modules": ["nonsense"]}])
def test_a_lora_that_peft_refuses_is_bad_input(backbone_folder, setting):
    with pytest.raises(InputError, match="PEFT cannot add"):
        random_head(backbone_folder, lora=setting)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"peft_config": LoraConfig(r=0)}, "PEFT"),
        ({"task": "nonsense"}, "no task"),
        ({"kind": "nonsense"}, "nonsense"),
    ],
)
def test_a_refused_new_head_leaves_the_old_one_its_lora(saved, options, cause):
    folder, expected = saved["attention"]
    model = load(folder)
    with pytest.raises(InputError, match=cause):
        model.new_head(**{"peft_config": LoraConfig(r=2), **options})
    assert behaviour(model) == expected


@pytest.mark.parametrize("architecture", ["llama", "mixtral"])
def test_a_new_lora_in_place_of_another_trains_as_a_first_one(tmp_path, architecture):
    backbone = save_backbone(tmp_path, architecture)
    first, second = (
        workflows.fit(
            labelled_rows(8),
            model=model,
            peft_config=LoraConfig(r=2),
            held_out=0,
            num_train_epochs=2,
            learning_rate=0.01,
        )
        for model in (random_head(backbone), random_head(backbone, lora=True))
    )
    assert not torch.equal(first(IDS).logits, load(backbone)(IDS).logits)
    torch.testing.assert_close(second(IDS).logits, first(IDS).logits)


def test_a_head_that_learned_with_an_unopened_reply_keeps_its_prompt(backbone_folder, tmp_path, caplog):
    tokenizer = tiny_tokenizer(trl_template("inkling"))
    model = random_head(backbone_folder, tokenizer=tokenizer)
    assert model.render_prompt("ba?").endswith("<|content_text|>Answer:")
    model.new_head("mlp", prompt=UnopenedPromptConfig(**SHORT_PROMPT))
    model.save_pretrained(tmp_path)
    loaded = load(tmp_path, tokenizer=tokenizer)
    assert loaded.render_prompt("ba?").endswith("<|message_model|>Answer:")
    assert behaviour(loaded) == behaviour(model)
    assert "does not open the reply" in caplog.text


def test_offloaded_layers_are_checked_and_take_no_lora(backbone_folder, saved, tmp_path):
    places = {"model.embed_tokens": "disk", "model.norm": "cpu", "model.rotary_emb": "cpu", "lm_head": "cpu"}
    places |= {"model.layers.0": "disk", "model.layers.1": "cpu", "model.layers.2": "disk"}
    options = {"device_map": places, "offload_folder": tmp_path / "offloaded"}
    folder, (_, _, scores) = saved["frozen"]
    assert load(folder, **options).score(ROWS) == pytest.approx(scores, abs=1e-5)
    with pytest.raises(HeadError, match="weights are different"):
        load(folder, backbone=save_backbone(tmp_path / "other", seed=1), **options)
    with pytest.raises(HeadError, match="offloaded"):
        load(saved["law v1.0"][0], **options)
    with pytest.raises(InputError, match="offloaded"):
        random_head(backbone_folder, lora=True, **options)
    fine_tuned(backbone_folder)[0].save_pretrained(tmp_path / "tuned")
    with pytest.raises(InputError, match="offloaded"):
        load(tmp_path / "tuned", **options)


def test_a_head_refuses_a_backbone_that_has_been_given_a_lora(backbone_folder, head_folder, tmp_path):
    random_head(backbone_folder, lora=True).save_pretrained(tmp_path)
    first = CalibratedCausalLM.from_pretrained(head_folder)
    scores = first.score(ROWS)
    CalibratedCausalLM.from_pretrained(tmp_path, backbone=first.backbone)
    assert first.score(ROWS) == pytest.approx(scores, abs=1e-6)
    get_peft_model(first.backbone, LoraConfig(r=2))
    with pytest.raises(HeadError, match="A LoRA has been added to this head's backbone"):
        first.score(ROWS)


def test_a_stream_never_goes_on_under_another_head(backbone_folder, tmp_path):
    random_head(backbone_folder, lora=True, seed=1).save_pretrained(tmp_path)
    model = random_head(backbone_folder, lora=True)
    model.load_head(tmp_path, name="other")
    expected, stream = model.answer(ROWS[0]), model.stream(ROWS[0])
    model.set_head("other")
    with pytest.raises(HeadError, match="changed since this stream began"):
        next(stream)
    model.set_head("default")
    assert ("".join(stream), stream.answer.confidence) == (expected.text, pytest.approx(expected.confidence, abs=1e-4))


def test_a_head_refuses_to_answer_with_its_lora_switched_off(backbone_folder):
    model = random_head(backbone_folder, lora=True)
    expected = model.score(ROWS)
    with model.backbone.disable_adapter(), pytest.raises(HeadError, match="switched on or off"):
        model.score(ROWS)
    assert model.score(ROWS) == pytest.approx(expected, abs=1e-5)
