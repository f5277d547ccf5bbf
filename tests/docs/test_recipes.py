"""Every recipe parses, and each of its settings arrives."""

import re

import pytest
import yaml
from accelerate.commands.config.config_args import load_config_from_file
from accelerate.commands.launch import launch_command_parser

from rapcal_hf import CalibrationHead
from rapcal_hf.cli import adapt, fit, main
from rapcal_hf.data import write_table
from tests.support.docs import ROOT
from tests.support.tiny import labelled_rows, questions

LAUNCHERS = sorted(ROOT.glob("recipes/accelerate_configs/*.yaml"))
RECIPES = sorted(set(ROOT.glob("recipes/*/*.yaml")) - {*LAUNCHERS, *ROOT.glob("recipes/benchmarks/*")})
DOCS = (ROOT / "docs/scale.md").read_text()


def short_name(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("path", RECIPES, ids=short_name)
def test_a_recipe_parses(path, monkeypatch):
    # Reading the settings of a 4-bit model needs neither bitsandbytes nor a GPU.
    monkeypatch.setattr("rapcal_hf.cli._training_flags.import_extra", lambda *_: None)
    recipe, command = yaml.safe_load(path.read_text()), {"fit": fit, "adapt": adapt}[path.stem.split("_")[0]]
    found, flags = command.parser().parse_run(["--config", str(path), "--bf16", "false"])
    assert (found["model"], found["data"]) == (recipe["model_name_or_path"], [recipe["data"]])
    assert (found["out"], found["args"].preset) == (recipe["output_dir"], recipe.get("preset", "default"))
    for name in ("split", "limit", "dataset_config"):
        assert getattr(found["options"], name) == recipe.get(name)
    if recipe.get("preset") == "paper":
        assert (found["peft_config"].r, found["peft_config"].lora_alpha) == (32, 16)
    if "qlora" in path.stem:
        quantisation = found["model_options"]["quantization_config"]
        assert (quantisation.load_in_4bit, quantisation.bnb_4bit_quant_type) == (True, "nf4")
    if command is adapt:
        assert flags.source in {yaml.safe_load(other.read_text())["output_dir"] for other in RECIPES}


@pytest.mark.parametrize("path", LAUNCHERS, ids=short_name)
def test_accelerate_knows_every_setting_of_a_launcher(path):
    config = load_config_from_file(str(path))
    known = vars(launch_command_parser().parse_args(["script.py"]))
    assert {*(config.fsdp_config or ()), *(config.deepspeed_config or ())} <= known.keys()
    assert (config.distributed_type == "NO") == (config.num_processes == 1)
    assert path.name in DOCS


def test_the_documented_launch_leaves_the_recipe_to_rapcal():
    words = re.search(r"accelerate launch (--config_file .*?)```", DOCS, re.DOTALL)[1].replace("\\", "").split()
    found = launch_command_parser().parse_args(words)
    assert (found.module, found.training_script) == (True, "rapcal_hf")
    assert found.training_script_args[:2] == ["fit", "--config"]
    assert {ROOT / found.config_file, ROOT / found.training_script_args[2]} <= {*LAUNCHERS, *RECIPES}


def test_flags_point_a_recipe_at_another_model_and_other_data(backbone_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(labelled_rows(20), "source.csv")
    write_table([{"question": question} for question in questions(9)], "target.csv")
    for command, recipe, data in (("fit", "smollm2-360m", "source.csv"), ("adapt", "smollm2-135m", "target.csv")):
        flags = ["--model", backbone_folder, "--data", data, "--examples", "none", "--max-new-tokens", "2"]
        flags += ["--held-out", "0"] if command == "fit" else []
        assert main([command, "--config", f"{ROOT}/recipes/{recipe}/{command}.yaml", *flags]) == 0
    training = CalibrationHead.from_pretrained("heads/smollm2-135m-trivia").config.training
    assert (training["rows"], training["domains"]) == (9, ["target.csv"])


def test_a_misspelt_key_is_refused(tmp_path, capsys):
    (tmp_path / "recipe.yaml").write_text("data: rows.csv\noutput_dir: head\nlearning_rat: 0.1\n")
    assert main(["fit", "--config", str(tmp_path / "recipe.yaml")]) == 2
    assert "learning_rat" in capsys.readouterr().err
