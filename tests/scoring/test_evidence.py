"""A reader's evidence and flags reach every scored row, and `builtin:NAME` works wherever a folder does."""

import pytest

from rapcal_hf import CalibratedCausalLM, CalibrationHead, check, workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.privacy import public_config
from rapcal_hf.scoring.served import ServedScorer
from tests.support.mock_openai import mock_server
from tests.support.quoting import quoting_head
from tests.support.serving import served
from tests.support.tiny import labelled_rows

ROW = {"context": ["Tea is free.", "Hello. It opens at 9."], "prediction": "It opens at 9. It shuts at 5."}
PLACES = [[{"passage": 1, "start": 7, "end": 21}], []]
LABELLED = [
    {"context": f"It is {n}.", "prediction": f"It is {n + n % 2}.", "correct": n % 2 == 0} for n in range(100, 140)
]


@pytest.fixture
def package(tmp_path, monkeypatch):
    quoting_head().save_pretrained(folder := tmp_path / "package" / "quotes")
    monkeypatch.setattr(storage, "BUILTIN_FOLDER", folder.parent)
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    yield
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def evidence_in(row):
    return [span.get("evidence") for span in row["spans"]]


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_rows_without_a_question_get_evidence_that_a_later_score_replaces(suffix):
    write_table([ROW], "in.jsonl")
    assert main(["score", "--model", "builtin:quotes", "--data", "in.jsonl", "--out", f"out.{suffix}"]) == 0
    (row,) = workflows.score(read_table(f"out.{suffix}"), model="builtin:quotes")
    assert evidence_in(row) == PLACES
    assert "evidence_original" not in str(row)
    (moved,) = workflows.score([{**row, "context": "It shuts at 5."}], model="builtin:quotes")
    assert evidence_in(moved) == [[], [{"passage": 0, "start": 0, "end": 14}]]


def test_a_head_without_readers_drops_an_earlier_heads_evidence_and_keeps_the_users(backbone_folder):
    (row,) = workflows.score([{**ROW, "question": "When?"}], model=quoting_head())
    row["spans"][1]["evidence"] = "page 3"
    model = CalibratedCausalLM.from_pretrained(backbone_folder, task="chat")
    (row,) = model.scorer.score_rows(read_table([row]))
    assert evidence_in(row) == [None, None]
    assert [span.get("evidence_original") for span in row["spans"]] == [None, "page 3"]


@pytest.mark.parametrize("context", [None, [], [""], " "])
def test_an_empty_context_is_flagged_until_it_is_filled(context):
    head, row = quoting_head(), {"context": context, "prediction": "It opens at 9."}
    (scored,) = workflows.score([row], model=head)
    assert (scored["flags"], scored["confidence"], scored["spans"][0]["confidence"]) == (["empty_context"], 0, 0)
    (filled,) = workflows.score([{**scored, "context": ROW["context"]}], model=head)
    assert filled["flags"] == []
    assert head.score([row, {**scored, "context": ROW["context"]}]) == [0, filled["confidence"]] != [0, 0]


def test_a_head_for_free_chat_does_not_miss_a_context_though_check_does(backbone_folder):
    model = workflows.fit(labelled_rows(40), model=backbone_folder, task="chat", disable_tqdm=True)
    rows = [*model.head.record.held_out, *workflows.score(labelled_rows(2, seed=1), model=model)]
    assert model.head.config.pretrained
    assert len(rows) > 2
    assert not any("empty_context" in row["flags"] for row in rows)
    assert "empty_context" in check("Ba.", messages=[{"role": "user", "content": "De?"}], model=model).flags


def test_evidence_counts_the_users_turns_and_not_those_that_a_task_adds():
    turns = [{"role": "user", "content": "Where?"}, {"role": "tool", "content": "In Lima."}]
    schema = {"properties": {"city": {"enum": ["Lima", "Cusco"]}}}
    rows = [{"messages": given} for given in (turns, [{"role": "system", "content": "Lima is far."}, *turns])]
    rows = [{**row, "prediction": '{"city": "Lima"}'} for row in rows]
    found = [evidence_in(row)[0] for row in workflows.score(rows, model=quoting_head("json"), schema=schema)]
    assert [[(e["passage"], e["start"]) for e in own] for own in found] == [[(1, 3)], [(0, 0), (2, 3)]]


@pytest.mark.usefixtures("package")
def test_a_served_head_passes_evidence_and_flags_on():
    rows = read_table([{**ROW, "flags": ["empty_context", "mine"]}, {**ROW, "context": []}])
    with served("builtin:quotes") as server:
        scorer = ServedScorer(server.url)
        scorer.check(rows)
        full, empty = scorer.score_rows(rows)
    assert (evidence_in(full), full["flags"]) == (PLACES, ["mine"])
    assert (empty["confidence"], empty["flags"]) == (0, ["empty_context"])


@pytest.mark.usefixtures("package")
def test_a_builtin_head_scores_the_answers_of_a_server_without_logprobs():
    reply = {"choices": [{"message": {"content": ROW["prediction"]}, "finish_reason": "stop"}]}
    with mock_server(lambda body: reply) as server:
        rows = [{"question": "When?", "context": ROW["context"]}]
        (row,) = workflows.answer(rows, model="builtin:quotes", base_url=server.url, api_model="m")
    assert evidence_in(row) == PLACES
    assert row.get("likelihood") is None


@pytest.mark.usefixtures("package")
def test_a_builtin_head_is_corrected_into_another_folder_and_its_rows_keep_their_evidence():
    name = CalibrationHead.from_pretrained("builtin:quotes").fingerprint
    head = workflows.recalibrate(LABELLED, model="builtin:quotes", out="mine")
    assert head.fingerprint != name == CalibrationHead.from_pretrained("builtin:quotes").fingerprint
    assert {bool(evidence_in(row)[0]) == row["correct"] for row in read_table("mine/held_out.jsonl")} == {True}
    scored = workflows.score(LABELLED, model="builtin:quotes")
    workflows.threshold(scored, model="builtin:quotes", max_error=0.3)
    with pytest.raises(InputError, match="was scored by the head"):
        workflows.threshold(scored, model="mine", max_error=0.3)


@pytest.mark.usefixtures("package")
def test_a_builtin_name_is_never_a_folder_a_function_or_a_hub_id(tmp_path):
    for use in (
        lambda name: workflows.score([ROW], model=name),
        lambda name: workflows.push(name, repo_id="you/head"),
        lambda name: workflows.adapt([{**ROW, "question": "When?"}], model=quoting_head(), source=name),
        lambda name: workflows.adapt([{**ROW, "question": "When?"}], model=quoting_head(), teachers=name),
        CalibratedCausalLM.from_pretrained,
    ):
        with pytest.raises(InputError, match=r"no head called builtin:quote\. .* are: builtin:quotes\."):
            use("builtin:quote")
    with pytest.raises(HeadError, match=r'check\(reply, context=..., model="builtin:quotes"\)'):
        CalibratedCausalLM.from_pretrained("builtin:quotes")
    for save in (
        quoting_head().save_pretrained,
        lambda out: workflows.recalibrate(LABELLED, model=quoting_head(), out=out),
    ):
        with pytest.raises(InputError, match="ships in the package"):
            save("builtin:quotes")
    assert [path.name for path in tmp_path.iterdir()] == ["package"]
    config = quoting_head(teachers=[{"name": "builtin:quotes"}]).config
    assert public_config(config).training["teachers"] == [{"name": "builtin:quotes"}]
