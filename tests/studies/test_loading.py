import pytest

from rapcal_hf.benchmark import _run, run_benchmark
from rapcal_hf.errors import InputError


@pytest.mark.parametrize("name", ["os", "..scripts.load_test", "speed.peers", "_task_heads", "__init__", ["chat"]])
def test_a_recipe_can_name_only_a_study(name, tmp_path):
    with pytest.raises(InputError, match=r"Unknown study .* Choose from: accuracy_estimates, "):
        run_benchmark({"study": name}, out=tmp_path)


def test_an_installed_package_says_where_studies_run(tmp_path, monkeypatch):
    (tmp_path / "site-packages" / "studies").mkdir(parents=True)
    (tmp_path / "site-packages" / "studies" / "rank_flips.py").touch()
    monkeypatch.setattr(_run, "_CHECKOUT", tmp_path / "site-packages")
    with pytest.raises(InputError, match=r"'rank_flips', and studies are not installed .* checkout"):
        run_benchmark({"study": "rank_flips"}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
