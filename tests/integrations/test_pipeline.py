import os
import shutil
from collections.abc import Iterator

import pandas as pd
import pytest
from datasets import Dataset
from transformers import AutoModelForCausalLM, PreTrainedConfig, pipeline
from transformers.pipelines.pt_utils import KeyDataset

from rapcal_hf import CalibratedCausalLM, CalibratedQAPipeline
from rapcal_hf.errors import HeadError, InputError, RapcalError
from tests.support.heads import random_head
from tests.support.mock_hub import serving_hub
from tests.support.tiny import questions, tiny_backbone

QUESTIONS = questions(3)


def expected(model, asked=QUESTIONS, **options):
    return [(a.text, pytest.approx(a.confidence, rel=1e-3)) for a in model.answer(asked, **options)]


def pairs(results):
    return [(result["answer"], result["confidence"]) for result in results]


@pytest.fixture(scope="module")
def qa(head_folder):
    return pipeline("calibrated-qa", model=head_folder)


def test_every_kind_of_input_gives_the_models_answers(qa, head_folder):
    wanted, data = (
        expected(CalibratedCausalLM.from_pretrained(head_folder)),
        Dataset.from_dict({"question": QUESTIONS}),
    )
    assert isinstance(qa, CalibratedQAPipeline)
    assert pairs([qa(QUESTIONS[0])]) == wanted[:1]
    assert qa([]) == []
    for inputs in (QUESTIONS, data, data["question"], KeyDataset(data, "question"), pd.DataFrame(data.to_dict())):
        assert pairs(qa(inputs)) == wanted
    for stream in (iter(QUESTIONS), data.to_iterable_dataset()):
        results = qa(stream, batch_size=2)
        assert isinstance(results, Iterator)
        assert pairs(results) == wanted


def test_contexts_and_conversations(qa):
    chat = [{"role": "system", "content": "Guess."}, {"role": "user", "content": "ba?"}]
    assert pairs([qa(chat)]) == expected(qa.model, [chat])
    assert pairs([qa(question="ba?", context="de fi")]) == expected(qa.model, ["ba?"], contexts=["de fi"])


def test_a_calls_parameters_win_over_the_pipelines(qa):
    strict = pipeline("calibrated-qa", model=qa.model, min_confidence=1.0, max_new_tokens=1)
    assert pairs(strict(QUESTIONS)) == expected(qa.model, max_new_tokens=1)
    assert (strict("ba?")["abstain"], strict("ba?", min_confidence=1e-30)["abstain"]) == (True, False)
    with pytest.raises(InputError, match="no parameter do_sample"):
        qa("ba?", do_sample=True)


def test_a_pipeline_samples_as_its_model_does(qa):
    sampling = {"temperature": 2.0, "top_p": 0.9}
    drawing = pipeline("calibrated-qa", model=qa.model, seed=1, **sampling)
    assert pairs(drawing(QUESTIONS)) == expected(qa.model, seed=1, **sampling) != expected(qa.model)
    assert pairs(drawing(QUESTIONS, seed=2)) == expected(qa.model, seed=2, **sampling)
    with pytest.raises(InputError, match="for the head other"):
        qa("ba?", min_confidence=0.5, scored_by="other")


def test_saving_a_pipeline_saves_its_head(qa, head_folder, tmp_path):
    qa.save_pretrained(tmp_path)
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(head_folder))


@pytest.mark.parametrize("lora", [False, True])
def test_a_head_from_the_hub(backbone_folder, tmp_path, lora):
    with serving_hub(tmp_path) as hub:
        hub.add("org/tiny", backbone_folder)
        first, second = (random_head("org/tiny", lora=lora, seed=seed) for seed in (0, 1))
        first.push_to_hub("you/head")
        second.push_to_hub("you/head", revision="v2")
        assert pairs(pipeline("calibrated-qa", model="you/head")(QUESTIONS)) == expected(first)
        # Beside a LoRA, transformers would look for the revision in the backbone's repo as well.
        options = {"config": PreTrainedConfig()} if lora else {}
        assert pairs(pipeline("calibrated-qa", "you/head", revision="v2", **options)(QUESTIONS)) == expected(second)


@pytest.mark.parametrize("lora", [False, True])
def test_a_pipeline_takes_the_backbone(backbone_folder, tmp_path, lora):
    (model := random_head(shutil.copytree(backbone_folder, tmp_path / "old"), lora=lora)).save_pretrained(
        tmp_path / "head"
    )
    shutil.rmtree(tmp_path / "old")
    options = {} if lora else {"device_map": "cpu"}
    for backbone in (backbone_folder, AutoModelForCausalLM.from_pretrained(backbone_folder)):
        qa = pipeline("calibrated-qa", str(tmp_path / "head"), backbone=backbone, **options)
        assert pairs(qa(QUESTIONS)) == expected(model)


def test_a_head_that_fails_to_load_never_gives_way_to_the_bare_backbone(backbone_folder, tmp_path):
    random_head(backbone_folder, lora=True).save_pretrained(tmp_path)
    with pytest.raises(RapcalError, match="must contain"):
        pipeline("calibrated-qa", model=str(tmp_path), model_kwargs={"template": "no placeholder"})
    (tmp_path / "calibration_head.safetensors").unlink()
    with pytest.raises(HeadError, match="calibration_head"):
        pipeline("calibrated-qa", model=str(tmp_path))
    with pytest.raises(InputError, match="found a LlamaForCausalLM"):
        pipeline("calibrated-qa", model=tiny_backbone())
