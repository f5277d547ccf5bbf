"""Hub data sets and their layouts, renamed columns, and data in memory."""

import datasets
import pandas as pd
import pytest

from rapcal_hf.data import ReadOptions, Table, like_input, read_table, write_table
from rapcal_hf.errors import InputError

LAYOUTS = {
    "sciq": ({"distractor1": "argon", "correct_answer": "none", "support": "Plants..."}, ["none"]),
    "trivia_qa": ({"answer": {"aliases": ["O2", "Oxygen"], "value": "Oxygen"}}, ["Oxygen", "O2"]),
    "trivia_qa_test": ({"answer": {"aliases": [], "value": "<unk>"}}, None),
    "nq_open": ({"answer": ["oxygen", "O2"]}, ["oxygen", "O2"]),
    "web_questions": ({"url": "freebase/oxygen", "answers": ["oxygen"]}, ["oxygen"]),
}


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the download, and records what was asked for."""
    calls = []

    def load_dataset(name, config, split, streaming):
        calls.append((name, config))
        if name != "owner/quiz":
            raise FileNotFoundError(f"Dataset '{name}' doesn't exist on the Hub")
        return datasets.DatasetDict(
            (
                part,
                datasets.Dataset.from_dict({"question": [f"{part} 1", f"{part} 2"], "answer": [["a"], ["b"]]}),
            )
            for part in ("train", "validation")
        )

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    return calls


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_hub_layout_gives_gold_answers_and_keeps_its_columns(tmp_path, layout):
    columns, gold = LAYOUTS[layout]
    record = {"question": "Which gas?", **columns}
    assert read_table(datasets.Dataset.from_list([record])).rows == [record | {"answers": gold}]
    for suffix in ("jsonl", "csv", "parquet"):
        write_table([record], tmp_path / f"a.{suffix}")
        assert read_table(tmp_path / f"a.{suffix}")[0]["answers"] == gold


def test_text_under_answer_is_gold_only_where_it_cannot_be_the_models():
    record = {"question": "Which gas?", "answer": "oxygen"}
    assert read_table([record])[0]["answers"] == ["oxygen"]
    assert read_table([record | {"prediction": "argon", "model": "m"}])[0]["answers"] == ["oxygen"]
    assert "answers" not in read_table([record | {"ground_truth": "argon"}])[0]
    assert "answers" not in read_table([record], ReadOptions(columns={"prediction": "answer"}))[0]


def test_a_hub_id_takes_a_config_a_split_and_a_limit(hub):
    table = read_table("owner/quiz", ReadOptions(dataset_config="rc", split="validation", limit=1))
    assert table.rows == [{"question": "validation 1", "answer": ["a"], "answers": ["a"]}]
    assert (table.where(0), hub) == ("owner/quiz (validation), row 1", [("owner/quiz", "rc")])
    assert read_table("owner/quiz")[0]["question"] == "train 1"
    with pytest.raises(InputError, match=r"no split 'dev'\. Choose among 'train', 'validation' with --split"):
        read_table("owner/quiz", ReadOptions(split="dev"))
    with pytest.raises(InputError, match="owner/quizz: no such file, and it could not be loaded from the Hub"):
        read_table("owner/quizz")


@pytest.mark.parametrize("name", ["rows.csv", "rows", "runs/rows.jsonl", "runs/rows.jsnl", "data/rows", "./a/b"])
def test_a_mistyped_file_never_reaches_the_hub(tmp_path, monkeypatch, hub, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match=f"^{name}: no such file"):
        read_table(name)
    assert hub == []


def test_a_similar_file_is_suggested(tmp_path):
    (tmp_path / "answers.jsonl").touch()
    with pytest.raises(InputError, match=r"Did you mean .*answers\.jsonl\?"):
        read_table(tmp_path / "answer.json")


def test_a_folder_saved_by_datasets_is_read(tmp_path):
    datasets.Dataset.from_list([{"question": "Why?"}]).save_to_disk(tmp_path / "saved")
    assert read_table(tmp_path / "saved").rows == [{"question": "Why?"}]


def test_a_data_set_repository_needs_its_configuration_named(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for config in "ab":
        write_table([{"question": f"{config}{n}"} for n in range(3)], tmp_path / "quiz" / config / "test.jsonl")
    configs = "".join(f"- config_name: {config}\n  data_dir: {config}\n" for config in "ab")
    (tmp_path / "quiz" / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    with pytest.raises(InputError, match=r"with --dataset-config.*\['a', 'b'\]"):
        read_table(tmp_path / "quiz")
    table = read_table(tmp_path / "quiz", ReadOptions(dataset_config="b", split="test[1:]"))
    assert table.rows == [{"question": "b1"}, {"question": "b2"}]


def test_only_the_split_that_is_asked_for_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for split in ("train", "validation", "test"):
        write_table([{"question": f"{split} {n}"} for n in range(3)], tmp_path / "quiz" / f"{split}.jsonl")
    (tmp_path / "quiz" / "test.jsonl").write_text('{"question": "cut')
    assert read_table(tmp_path / "quiz", ReadOptions(split="validation", limit=1)).rows == [
        {"question": "validation 0"}
    ]
    with pytest.raises(InputError, match=r"quiz \(test\) could not be read"):
        read_table(tmp_path / "quiz", ReadOptions(split="test"))


def test_a_split_column_selects_rows_before_the_limit():
    rows = [{"id": index, "split": split} for index, split in enumerate(["train", "test", "train", "test"])]
    table = read_table(rows, ReadOptions(split="test", limit=1))
    assert (table.rows, table.where(0)) == ([rows[1]], "the data, row 2")
    with pytest.raises(InputError, match="Choose among 'train', 'test'"):
        read_table(rows, ReadOptions(split="dev"))


@pytest.mark.parametrize(
    ("record", "columns", "expected"),
    [
        ({"Prompt": "Why?"}, {"question": "prompt"}, {"Prompt": "Why?", "question": "Why?"}),
        ({"p": "Why?", "question": "Why?"}, {"question": "p"}, {"p": "Why?", "question": "Why?"}),
        ({"answers": "Lima"}, {"prediction": "answers"}, {"prediction": "Lima"}),
        ({"correct": "Lima"}, {"answers": "correct"}, {"answers": ["Lima"]}),
        (
            {"confidence": "high", "likelihood": 0.5},
            {"confidence": "likelihood"},
            {"likelihood": 0.5, "confidence": 0.5, "confidence_original": "high"},
        ),
    ],
)
def test_a_column_is_read_under_our_name_and_nothing_is_lost(record, columns, expected):
    assert read_table([record], ReadOptions(columns=columns)).rows == [expected]


def test_a_mistyped_column_is_rejected_even_if_ours_exists():
    with pytest.raises(InputError, match=r"no column 'scoer' .* 'score', 'confidence'"):
        read_table([{"score": 0.1, "confidence": 0.2}], ReadOptions(columns={"confidence": "scoer"}))


@pytest.mark.parametrize("settings", [{"limit": 0}, {"columns": {"prompt": "question"}}, {"encoding": "base64"}])
def test_bad_options_are_rejected(settings):
    with pytest.raises(InputError):
        ReadOptions(**settings)


def test_a_dataframe_comes_back_with_its_index():
    frame = pd.DataFrame(
        {"Question": ["a", None, "c"], "correct": [1, None, 0], "confidence": ["95%", "0.1", "1"]},
        index=[9, 4, 6],
    )
    table = read_table(frame)
    assert table[:2].rows == [
        {"question": "a", "correct": True, "confidence": 0.95},
        {"question": None, "correct": None, "confidence": 0.1},
    ]
    assert like_input(table.select([2, 0]), frame)["confidence"].to_dict() == {6: 1.0, 9: 0.95}


def test_a_dataset_comes_back_as_a_dataset_and_a_list_as_a_list():
    dataset = datasets.Dataset.from_dict({"confidence": [0.1, 0.2]}).with_format("numpy")
    table = read_table(dataset)
    table = table.with_rows([table[0], table[1] | {"flags": ["empty"]}])
    assert like_input(table, dataset).to_dict() == {"confidence": [0.1, 0.2], "flags": [None, ["empty"]]}
    assert like_input(table, "a.csv") == table.rows


@pytest.mark.parametrize("data", [["Why?"], {"question": ["Why?"]}, 3, [], ""])
def test_other_objects_are_rejected(data):
    with pytest.raises(InputError):
        read_table(data)


def test_rows_keep_their_origin():
    joined = Table.concat([Table([{"id": 1}], "a.csv", [7]), Table([{"id": 2}, {"id": 3}], "b.csv")])
    picked = joined.select([2, 0]).with_rows([{"x": 1}, {"x": 2}])
    assert [picked.where(0), picked.where(1), picked.source] == [
        "b.csv, row 2",
        "a.csv, row 7",
        "a.csv + b.csv",
    ]
    with pytest.raises(ValueError, match="Expected 3 rows"):
        joined.with_rows([])


def test_require_names_the_row_or_the_columns():
    table = read_table([{"question": "a", "prediction": "", "correct": 0}, {"question": " ", "prediction": "b"}])
    table.require("prediction")
    with pytest.raises(InputError, match=r"^the data, row 2: `question` is blank\. Fill"):
        table.require("question")
    with pytest.raises(InputError, match=r"^the data, row 2: `correct` is blank\. Grade it\.$"):
        table.require("correct", hint="Grade it.")
    with pytest.raises(InputError, match=r"no `confidence` column.*'correct'\. Score it\..*--confidence-column"):
        table.require("confidence", hint="Score it.")


def test_a_split_that_a_file_cannot_have_is_rejected_unless_it_is_the_whole_file():
    rows = [{"id": "a"}, {"id": "b"}]
    assert read_table(rows, ReadOptions(split="train")).rows == rows
    with pytest.raises(InputError, match="no `split` column to find 'test' in"):
        read_table(rows, ReadOptions(split="test"))
