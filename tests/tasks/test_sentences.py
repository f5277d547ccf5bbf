import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.grading.sentences import sentence_bounds

CODE = "```py\nx = a.b. C\n\ny = 1\n```"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("", []),
        (" \n🎉\n", []),
        ("Dr. Smith is 1.8 m tall. He left.", ["Dr. Smith is 1.8 m tall.", "He left."]),
        ("Do:\r\n1. Boil it. Wait.\r\n  - then stir\r\n", ["Do:", "1. Boil it.", "Wait.", "- then stir"]),
        ("# Tea\n\n**Hot.** Drink it.", ["# Tea", "**Hot.**", "Drink it."]),
        ("| A | B |\n|---|:-:|\n| Yes. No | 2 |", ["| A | B |", "| Yes. No | 2 |"]),
        (f"Run it:\n{CODE}\nDone.", ["Run it:", CODE, "Done."]),
        ("```\nCut off. Here\n\nstill", ["```\nCut off. Here\n\nstill"]),
        ("$$\nx = 1\n$$\nSo it is.", ["$$\nx = 1\n$$", "So it is."]),
        ("A line that was\nwrapped here.\nNext one", ["A line that was\nwrapped here.", "Next one"]),
        ("北京是首都。上海很大！", ["北京是首都。", "上海很大！"]),
        ("यह एक है। वह दो है।", ["यह एक है।", "वह दो है।"]),
        ("The 👨‍👩‍👧 ate at a cafe\u0301. Good! 🎉", ["The 👨‍👩‍👧 ate at a cafe\u0301.", "Good! 🎉"]),
        ("Plan A\u00a0. Then go.", ["Plan A\u00a0.", "Then go."]),
        ("Half \ud83d an emoji. Next one.", ["Half \ud83d an emoji.", "Next one."]),
    ],
    ids=ascii,
)
def test_a_reply_is_cut_where_a_reader_would_cut_it(text, parts):
    assert [text[start:end] for start, end in sentence_bounds(text)] == parts


PIECES = [
    *'.!?。"()|*$\n\r\t ',
    "```",
    "\u0301",
    "😀",
    "北",
    "Word",
    "A",
    "\xa0",
    "word",
    "1. ",
    "- ",
    "\u2028",
    "\x85",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_parts_are_in_order_and_hold_every_letter(text):
    bounds = sentence_bounds(text)
    parts = [text[start:end] for start, end in bounds]
    assert all(first[1] <= second[0] for first, second in pairwise(bounds))
    assert all(part and part == part.strip() for part in parts)
    assert list(filter(str.isalnum, "".join(parts))) == list(filter(str.isalnum, text))
    assert not any(unicodedata.combining(text[start]) and start == end for (_, end), (start, _) in pairwise(bounds))
