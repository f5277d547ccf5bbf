import json

import pytest

from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.cli import main
from rapcal_hf.errors import InputError
from studies import rank_flips

RECIPE = {"study": "rank_flips", "separations": [2], "n_pairs": 100}
FILES = ["results.json", "tables.md", "rank_flips.png"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("after_a_run", [False, True])
def test_a_file_that_no_benchmark_wrote_is_replaced_only_by_force(tmp_path, name, after_a_run):
    if after_a_run:
        run_benchmark(RECIPE, out=tmp_path)
    (tmp_path / name).write_text("my notes")
    with pytest.raises(InputError, match=rf"{name} is not as a benchmark wrote it, and its 8 bytes.*--force"):
        run_benchmark(RECIPE, out=tmp_path)
    assert (tmp_path / name).read_text() == "my notes"
    assert run_benchmark(RECIPE, out=tmp_path, force=True) == run_benchmark(RECIPE, out=tmp_path)


def test_the_recipe_is_an_input(tmp_path, capsys):
    (tmp_path / "results.json").write_text(json.dumps(RECIPE))
    assert main(["benchmark", "--config", str(tmp_path / "results.json"), "--out", str(tmp_path)]) != 0
    assert "results.json is also the input" in capsys.readouterr().err
    assert json.loads((tmp_path / "results.json").read_text()) == RECIPE


@pytest.mark.parametrize("name", ["out/results.json", "link.json"])
def test_an_input_is_refused_before_any_model_is_looked_for(tmp_path, name):
    run_benchmark(RECIPE, out=tmp_path / "out")
    (tmp_path / "link.json").symlink_to(tmp_path / "out" / "results.json")
    recipe = {"models": ["./absent"], "sources": ["science"], "targets": ["b"], "sets": {"b": {"data": name}}}
    with pytest.raises(InputError, match=r"results.json is also the input.*--force"):
        run_benchmark(recipe, out=tmp_path / "out", data_dir=tmp_path)


def test_a_sweeps_plot_is_guarded(tmp_path):
    run_benchmark(RECIPE, out=tmp_path)
    (tmp_path / "sweep_platt.png").write_text("mine")
    methods = [{"method": "platt", "sweep": {"ace": [False, True]}}]
    with pytest.raises(InputError, match=r"sweep_platt\.png"):
        run_benchmark(out=tmp_path, models=["./absent"], sources=["science"], targets=["works"], methods=methods)


def test_other_files_need_force_once_and_stay(tmp_path):
    (tmp_path / "cells").mkdir()
    (tmp_path / "cells" / "photo.png").write_text("mine")
    with pytest.raises(InputError, match=r"holds no benchmark: it has cells.*--force"):
        run_benchmark(RECIPE, out=tmp_path)
    assert run_benchmark(RECIPE, out=tmp_path, force=True) == run_benchmark(RECIPE, out=tmp_path)
    assert (tmp_path / "cells" / "photo.png").read_text() == "mine"


def test_a_stopped_study_can_be_repeated(tmp_path, monkeypatch):
    def stopping(config, *, cache_dir, **_):
        (cache_dir / "answers.jsonl").touch()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(rank_flips, "run", stopping)
        run_benchmark(RECIPE, out=tmp_path, cache_dir=tmp_path / "kept" / "here")
    assert run_benchmark(RECIPE, out=tmp_path, cache_dir=tmp_path / "kept" / "here")


def test_results_without_a_record_are_known_by_their_form(tmp_path):
    tables = run_benchmark(RECIPE, out=tmp_path)
    (tmp_path / ".rapcal-benchmark.json").unlink()
    assert run_benchmark(RECIPE, out=tmp_path, n_pairs=200) != tables
    (tmp_path / ".rapcal-benchmark.json").unlink()
    (tmp_path / "results.json").write_text('[{"question": "Why?"}]')
    with pytest.raises(InputError, match=r"results\.json is not as a benchmark wrote it"):
        run_benchmark(RECIPE, out=tmp_path)


@pytest.mark.parametrize("place", ["out", "cache_dir"])
def test_a_file_is_never_taken_for_a_folder(tmp_path, place):
    (tmp_path / "rows.csv").write_text("mine")
    with pytest.raises(InputError, match=r"rows.csv cannot be written: a file stands in the folder's place"):
        run_benchmark(RECIPE, force=True, **{"out": tmp_path / "out", place: tmp_path / "rows.csv"})
