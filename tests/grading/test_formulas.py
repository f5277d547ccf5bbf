"""Symbols that carry meaning, numbers inside expressions, joined numbers and exclusions."""

import pytest

from rapcal_hf.grading.graders import GRADER_NAMES, get_grader

# Each pair is a gold answer and a prediction.
DIFFERENT = [
    *((r"\sqrt{2}", "2"), ("2", "√2"), ("2", "sqrt(2)"), ("2", "the square root of 2"), ("8", r"\sqrt[3]{8}")),
    *((r"2\pi", "2"), ("2", "2 pi"), (r"\frac{\pi}{2}", "2"), (r"\frac{\pi}{2}", "2/π"), ("2", r"2\theta")),
    *((r"2\sqrt{3}", r"3\sqrt{2}"), (r"\frac{\sqrt{3}}{2}", "3/2"), (r"\sqrt{x+1}", "√x+1"), ("√2", "-√2")),
    *(("2^3", "3^2"), ("5", "5²"), ("5", "5 squared"), ("2", "2**8"), ("2", "x^2"), ("x+1", "(x+1)²")),
    *(("5!", "5"), ("n!", "n"), ("5", "5!/3!"), ("2", "ln(2)"), ("2", "±2"), ("2", "2x"), ("3", "3 + 4i")),
    *(("3-1", "1-3"), ("10–2", "2 - 10"), ("3:1", "1:3"), ("4-4-2", "4-2-4"), ("03/04/2020", "04/03/2020")),
    *(("x+1", "x-1"), ("x-1", "1-x"), ("a-b", "b-a"), ("x/2", "2"), ("2*3", "2+3"), (r"\frac{x+1}{2}", "x+1/2")),
    *(("x > 5", "x < 5"), ("x > 5", "x ≥ 5"), ("5", "x > 5"), ("x ≠ 5", "x = 5"), ("$5", "€5")),
    *(("A+", "A-"), ("C++", "C#"), ("C++", "C"), ("B♭", "B")),
]
SAME = [
    *((r"\sqrt{2}", "√2"), (r"\sqrt{2}", "sqrt(2)"), (r"$2 \sqrt{3}$", "2*sqrt(3)"), (r"\sqrt{x+1}", "√(x + 1)")),
    *((r"2\pi", "2π"), (r"2\pi", "2 pi"), (r"\pi", "pi"), (r"\frac{\pi}{2}", "pi/2"), (r"\pi r^2", "πr²")),
    *((r"\frac{\sqrt{3}}{2}", "√3/2"), (r"\frac{3\pi}{4}", "3π/4"), (r"\frac{x+1}{2}", "(x + 1) / 2")),
    *(("x+1", "x + 1"), ("x-1", "x − 1"), ("x+1", "x plus 1"), ("2^{3}", "2³"), ("x^2-1", "x² - 1"), ("√2", "(√2)")),
    *((r"x \geq 5", "x>=5"), ("x > 5", "x>5"), ("x<1 or x>5", "x < 1 or x > 5"), (r"\ln 2", "ln(2)")),
    *(("1000", "10^3"), ("1000", "10^{3}"), ("5!", "5!."), ("5", "5!"), ("5", "+5"), ("5", "$5"), ("4x4", "4 × 4")),
    *(("3-1", "3–1"), ("03/04/2020", "03/04/2020."), ("f-16", "F 16"), ("C#", "C♯"), ("Life of Pi", "life of pi")),
    *((r"\sin x", "sin(x)"), ("L Y N X", "l-y-n-x")),
    *(("Paris", "> Paris"), ("E = mc^2", "E=mc²"), (r"Ca^{2+}", "Ca2+")),
]


@pytest.mark.parametrize("name", GRADER_NAMES)
def test_no_grader_confuses_two_formulas(name):
    assert [(gold, said) for gold, said in DIFFERENT if get_grader(name)(said, [gold])] == []


@pytest.mark.parametrize("name", GRADER_NAMES)
def test_every_grader_accepts_another_spelling(name):
    assert [(gold, said) for gold, said in SAME if not get_grader(name)(said, [gold])] == []


@pytest.mark.parametrize(
    ("gold", "said"), [("A ∪ B", "A ∩ B"), ("x ≠ y", "x = y"), ("> 5", "< 5"), ("UTC+5", "UTC-5")]
)
def test_exact_keeps_a_symbol_outside_a_formula(gold, said):
    assert not get_grader("exact")(said, [gold])


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("5", ["It is 5!", "2 + 3 = 5", "√25 = 5", "<td>5</td>"], ["It is 5 × 3", "Anything but 5"]),
        ("1994", ["It was in 1994⁶."], ["1994^6"]),
        ("5!", ["It is 5!", "5 factorial"], ["It is 5."]),
        (r"-\sqrt{2}", ["It is -√2.", "x = -sqrt(2)"], ["It is √2."]),
        ("2√3 cm", ["2√3", "2√3 centimetres"], ["2√3 km", "2 cm"]),
        ("3-1", ["3 to 1", "They won 3-1."], ["1 to 3", "They won 1-3."]),
        ("25/12/2020", ["12/25/2020", "2020-12-25"], ["24/12/2020"]),
        ("03/04/2020", ["3/4/2020", "3 April 2020", "2020-03-04"], ["4/3/2020", "04-03-2020"]),
        (
            "Paris",
            ["Nothing but Paris", "None other than Paris", "Not sure at all but Paris", "Anything but Lyon, so Paris"],
            ["Anywhere but Paris", "Any city but Paris", "All but Paris", "Somewhere other than Paris"],
        ),
        ("Paris", ["Some doubt it but Paris"], ["All except the city of Paris", "Every French city apart from Paris"]),
        ("all but Alaska", ["All but Alaska."], ["All but Texas."]),
    ],
)
def test_the_default_reads_them_in_a_sentence(gold, right, wrong):
    assert [said for said in right + wrong if get_grader()(said, [gold])] == right


def test_a_formula_may_be_chosen_by_its_letter():
    assert [get_grader()(said, ["5!"], "How many?", ["5", "5!"]) for said in ("B", "5!", "5")] == [True, True, False]
