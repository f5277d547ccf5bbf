from rapcal_hf.data import Table
from rapcal_hf.tasks import Task
from studies._task_heads import drawn, metrics_of_replies


def test_a_sample_keeps_groups_whole_and_begins_a_larger_one():
    rows = Table({"id": index, "group": f"g{index % 10}"} for index in range(30))
    small, large = drawn(rows, 2), drawn(rows, 5)
    assert (len(small), len(large), large.rows[:6]) == (6, 15, small.rows)


def test_every_score_gives_a_void_reply_nothing():
    rows = [{"likelihood": 1.0, "correct": True}, {"likelihood": 1.0, "correct": False, "flags": ["truncated"]}]
    assert metrics_of_replies(rows, "likelihood", Task.named("reasoning"))["brier"] == 0
