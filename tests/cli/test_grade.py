from rapcal_hf.cli import main
from rapcal_hf.data import read_table


def test_grade_writes_labels_and_guards_its_input(tmp_path, capsys):
    data = tmp_path / "rows.csv"
    data.write_text("prediction,answers\ntwo,2\n2,2\n")
    command = ["grade", "--data", str(data), "--out", str(data)]
    assert main(command) == 2
    assert "--force" in capsys.readouterr().err

    assert main([*command, "--force", "--grader", "exact"]) == 0
    assert "1 of 2 correct (50.0%)" in capsys.readouterr().out
    assert [row["correct"] for row in read_table(data)] == [False, True]

    assert main([*command, "--force", "--regrade"]) == 0
    assert [row["correct"] for row in read_table(data)] == [True, True]
