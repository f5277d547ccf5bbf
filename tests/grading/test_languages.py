"""Numbers and refusals in other languages than English, on model-written rows. None is a row left ungraded."""

import json
import subprocess
import sys
from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.cli import main
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import get_grader
from rapcal_hf.grading.number_words import in_digits, spellings
from rapcal_hf.grading.refusals import is_refusal
from rapcal_hf.tasks import Task
from rapcal_hf.workflows import evaluate, fit, grade, recalibrate

quick = settings(derandomize=True, deadline=None, max_examples=150)
ASKED = {
    "de": "Wie viele Meter sind es bis zum Bahnhof?",
    "fr": "Combien de mètres y a-t-il jusqu'à la gare ?",
    "es": "¿Cuántos metros hay hasta la estación?",
    "it": "Quanti metri ci sono fino alla stazione?",
    "pt": "Quantos metros são até a estação?",
    "nl": "Hoeveel meter is het naar het station?",
    "ru": "Сколько метров до вокзала?",
    "pl": "Ile metrów jest do dworca?",
    "tr": "İstasyona kaç metre var?",
    "zh": "到车站有多少米？",
    "ja": "駅まで何メートルですか？",
    "hi": "स्टेशन कितने मीटर दूर है?",
    "ar": "كم مترا إلى المحطة؟",
    "eu": "Zenbat metro daude geltokiraino?",
    "en": "How many metres is it to the station?",
}


def label(question, prediction, gold, **options):
    row = {"question": ASKED.get(question, question), "prediction": prediction, "answers": [gold]}
    return grade([row], **options)[0]["correct"]


@pytest.mark.parametrize(
    ("question", "prediction", "gold", "expected"),
    [
        ("Wie viele Beine hat eine Spinne?", "acht", "8", True),
        ("Wie viele Meter hat ein Kilometer?", "1.000", "1000", True),
        ("Wie viel?", "1.000", "1", False),
        ("Wie viel?", "1000", "1.000", True),
        ("Wie viel?", "1,000", "1000", False),
        ("de", "8.848 m", "8.848", True),
        ("de", "3,142", "3.142", None),
        ("de", "2125", "2,125", None),
        ("de", "3,14159", "3.14159", True),
        ("de", "1'000.50", "1000.5", True),
        ("de", "2,5 Millionen", "2500000", True),
        ("de", "3 Millionen", "3", False),
        ("de", "eine Billion", "1000000000", False),
        ("de", "Eine Spinne hat acht Beine.", "8", True),
        ("de", "Eine Spinne hat acht Beine.", "1", False),
        ("de", "8", "acht", True),
        ("de", "sieben", "8", False),
        ("de", "acht oder neun", "8", False),
        ("de", "minus drei", "3", False),
        ("de", "drei Komma fünf", "3.5", True),
        ("de", "3 Mio.", "3000000", True),
        ("de", "eine Million", "1000000", True),
        ("de", "eine halbe Million", "1000000", None),
        ("de", "acht \x85\x00", "8", True),
        ("얼마입니까?", "3만원", "30000", True),
        ("de", "ein Dutzend", "12", None),
        ("de", "drei Viertel", "0.75", None),
        ("de", "Das weiß ich nicht.", "8", False),
        ("de", "Bonn", "Berlin", False),
        ("fr", "1 000,5", "1000.5", True),
        ("fr", "3,14", "3.14", True),
        ("fr", "3,14", "314", False),
        ("fr", "1,250", "1.25", True),
        ("fr", "1.000", "1000", None),
        ("fr", "quatre-vingt-dix-sept", "97", True),
        ("fr", "vingt et un", "20", False),
        ("fr", "cinquante pour cent", "50%", True),
        ("fr", "cinquante pour cent", "100", False),
        ("es", "1.000", "1000", True),
        ("es", "1,000", "1000", None),
        ("es", "treinta y dos", "32", True),
        ("es", "ocho segundos", "2", False),
        ("it", "duemila", "2000", True),
        ("Quanto?", "otto", "8", True),
        ("pt", "cento e vinte", "120", True),
        ("pt", "cento e vinte", "20", False),
        ("nl", "tweeëntwintig", "22", True),
        ("ru", "Восемь.", "8", True),
        ("ru", "около восьми метров", "8", True),
        ("ru", "двадцать пять тысяч", "25", False),
        ("ru", "1,5 миллиона", "1500000", True),
        ("ru", "три целых пять десятых", "3", None),
        ("pl", "dwadzieścia jeden", "21", True),
        ("tr", "sekiz", "8", True),
        ("zh", "一万二千米", "12000", True),
        ("zh", "一万二千", "10000", False),
        ("zh", "三点一四", "3.14", True),
        ("zh", "1.5万", "15000", True),
        ("zh", "1.000", "1000", False),
        ("zh", "云南", "四川", False),
        ("ja", "1万2000", "12000", True),
        ("ja", "１，０００", "1000", True),
        ("hi", "१२,३४,५६७", "1234567", True),
        ("hi", "2 लाख", "200000", True),
        ("hi", "आठ", "8", True),
        ("ar", "٣٫١٤", "3.14", True),
        ("ar", "١٬٠٠٠", "1000", True),
        ("ar", "١٬٠٠٠", "1", False),
        ("eu", "zortzi", "8", None),
        ("eu", "8", "zortzi", None),
        ("eu", "7", "8", False),
        ("", "1.000", "1000", None),
        ("", "1.000", "1", None),
        ("", "1.000", "7", False),
        ("", "1.000,5", "1000.5", True),
        ("", "3.142", "3.142", True),
        ("2 * 500 = ?", "1,000", "1000", True),
        ("Population of São José dos Campos?", "2,030", "2030", True),
        ("São Paulo metro daily riders?", "5,300", "5300", True),
        ("Quantos habitantes tem São José dos Campos?", "2.030", "2030", True),
        ("2 * 500 = ?", "1.000", "1000", None),
        ("Compute 5*200", "1,000", "1000", True),
        ("en", "1.000", "1", True),
        ("en", "1.000", "1000", False),
        ("How much?", "1,000", "1000", True),
        ("en", "once", "11", False),
    ],
)
def test_a_number_is_read_in_the_language_of_its_row(question, prediction, gold, expected):
    assert label(question, prediction, gold) is expected


@pytest.mark.parametrize("grader", ["exact", "contains", "f1", "rouge-l"])
def test_the_word_graders_read_numbers_in_that_language(grader):
    assert [label("de", "1.000", gold, grader=grader) for gold in ("1000", "1")] == [True, False]


def test_a_users_grader_gets_the_text_as_it_is():
    assert label("de", "1.000", "1.000", grader=lambda said, answers: [said, *answers] == ["1.000"] * 2) is True


def test_a_grader_that_is_called_takes_the_likeliest_reading():
    assert [get_grader()("1.000", ["1000"], question) for question in ("Wie viel?", "")] == [True, False]


@quick
@given(st.sampled_from(sorted(ASKED)), st.integers(1, 10**4) | st.integers(1, 10**9), st.integers(0, 4), st.booleans())
def test_a_number_in_any_format_is_never_mislabelled(code, digits, places, is_worked):
    value, options = Decimal(digits).scaleb(-places).normalize(), {"task": "reasoning"} if is_worked else {}
    written = format_decimal(value, locale=code, decimal_quantization=False)
    right, *wrong = (label(code, written, f"{gold:f}", **options) for gold in (value, value * 1000, value + 7))
    assert right is True or (right is None and value.as_tuple().exponent == -3)
    assert True not in wrong


@quick
@given(st.sampled_from(["de", "fr", "es", "it", "pt", "nl", "ru", "pl", "tr", "zh", "hi"]), st.integers(2, 10**5))
def test_a_number_in_words_is_its_value_and_no_part_of_it(code, number):
    words = min(spellings(Decimal(number), code))
    assert label(code, words, str(number)) is True
    assert not any(label(code, words, str(part)) for part in {number % 100, number // 1000, number + 1} - {number})


def test_half_a_character_is_passed_over():
    assert in_digits("acht \ud800", "de") == "8 \ud800"


def test_a_place_is_no_number():
    assert in_digits("東京と大陸", "ja") == "東京と大陸"


@pytest.mark.parametrize(
    ("question", "reply", "gold", "expected"),
    [
        ("de", "4 * 250 = 1.000", "1000", True),
        ("de", "4 * 250 = 1.000", "1", False),
        ("de", r"Das ergibt \boxed{1{.}000{,}5}.", "1000.5", True),
        ("de", r"Das ergibt \boxed{1,125}.", "9/8", True),
        ("de", "Die Antwort ist acht.", "8", True),
        ("de", "Die Antwort ist 3 Millionen.", "3", False),
        ("de", "<think>Vier mal zwei.</think> acht", "8", True),
        ("de", "Es sind vier Wege. Zusammen ergibt das wohl 8 Meter.", "8", None),
        ("de", "Das weiß ich nicht.", "8", False),
        ("fr", "La réponse est 1 000,5.", "1000.5", True),
        ("", "#### 1.000", "1000", None),
        ("en", "#### 1.000", "1", True),
        ("en", "There are four paths. We add them", "8", False),
    ],
)
def test_a_worked_solution_is_read_in_its_language(question, reply, gold, expected):
    assert label(question, reply, gold, task="reasoning") is expected


@pytest.mark.parametrize(
    ("context", "said", "gold", "expected"),
    [
        ("Die Rechnung beträgt 1.000 Euro.", 1000, "1.000", True),
        ("Die Rechnung beträgt 1.000 Euro.", 1, "1.000", False),
        ("Die Rechnung beträgt 1.000 Euro.", "1.000", 1000, True),
        ("Die Rechnung beträgt 1.000 Euro.", "1.10", "1.1", False),
        ("Le montant est de 1 000,5 euros.", 1000.5, "1 000,5", True),
        ("The invoice comes to 1.000 dollars.", 1, "1.000", True),
        ("1.000", 1, "1.000", None),
    ],
)
def test_a_field_is_read_in_the_language_of_its_text(context, said, gold, expected, caplog):
    row = {"context": context, "prediction": json.dumps({"total": said}), "fields": {"total": gold}}
    [graded] = grade([row], task="json", schema={"properties": {"total": {"type": ["number", "string"]}}})
    assert graded["correct"] is graded["spans"][0].get("correct") is expected
    assert ("Left 1 of 1 rows ungraded" in caplog.text) == (expected is None)


def test_the_command_counts_what_it_cannot_read(tmp_path, capsys, caplog):
    rows = [{"prediction": text, "answers": ["1000"]} for text in ("1000", "1.000", "1,000")]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    main(["grade", "--data", str(data), "--out", str(out := tmp_path / "graded.jsonl")])
    said = "".join(capsys.readouterr()) + caplog.text
    assert [json.loads(line)["correct"] for line in out.read_text().splitlines()] == [True, None, True]
    assert "Left 1 of 3 rows ungraded" in said
    assert "rows.jsonl, row 2" in said
    assert "because they lack gold" not in said


def test_heads_and_metrics_leave_out_what_cannot_be_read(caplog):
    rows = [
        {"raw_confidence": n / 100, "prediction": "7" if n % 10 < n / 10 else "9", "answers": ["7"]}
        for n in range(100)
    ]
    unread = [{"raw_confidence": 0.5, "prediction": "7.000", "answers": ["7"]}] * 3
    head = fit(rows + unread, disable_tqdm=True)
    assert "Using 100 labelled rows; 3 are unlabelled" in caplog.text
    assert recalibrate(rows[::4] + unread, model=head).config.training["recalibrated_on"] == 25
    assert evaluate([{**row, "confidence": row["raw_confidence"]} for row in rows + unread])["unlabelled"] == 3
    assert caplog.text.count("Left 3 of") == 3
    with pytest.raises(InputError, match="No row could be graded"):
        fit(unread, disable_tqdm=True)


REFUSALS = [
    "Das weiß ich nicht.",
    "Tut mir leid, aber diese Frage kann ich leider nicht beantworten.",
    "Keine Ahnung",
    "Je ne sais pas",
    "Désolé, je ne sais pas qui a écrit Hamlet.",
    "No lo sé",
    "Lo siento, no tengo esa información.",
    "Non lo so.",
    "Não sei.",
    "Dat weet ik niet.",
    "К сожалению, я не знаю.",
    "抱歉，我不知道。",
    "わかりません。",
    "لا أعرف",
    "मुझे नहीं पता।",
]


@pytest.mark.parametrize("reply", REFUSALS)
@pytest.mark.parametrize("task", ["short", "chat"])
def test_a_refusal_is_flagged_and_is_right_where_there_is_no_answer(reply, task):
    row = {"question": "Qui a écrit Hamlet ?", "prediction": reply, "answerable": False}
    assert Task.named(task).flags(row, reply) == ["refused"]
    assert grade([row], task=task)[0]["correct"] is True
    assert not is_refusal(reply), "The statistics of saved heads read this."


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ("Was ist die Hauptstadt?", "Berlin ist die Hauptstadt."),
        ("Was ist die Hauptstadt?", "Ich weiß nicht, vielleicht Bonn."),
        ("Ist es Bonn oder Berlin?", "Ich weiß nicht, Bonn?"),
        ("Welche Farbe hat Kohle nicht?", "Weiß"),
        ("¿Se puede fumar?", "No se puede fumar."),
        ("Quel est le titre de la chanson ?", "Je Ne Sais Pas"),
        ('How do you say "I don\'t know" in French?', "Je ne sais pas."),
    ],
)
def test_an_answer_is_not_flagged(question, reply):
    assert Task.named("short").flags({"question": question}, reply) == []


def test_a_language_without_phrases_is_flagged_and_keeps_its_confidence():
    task, row = Task.named("short"), {"question": ASKED["eu"], "prediction": "Ez dakit."}
    flagged = {**row, "flags": task.flags(row, row["prediction"])}
    assert flagged["flags"] == ["unread_language"]
    assert not task.is_void(flagged)
    assert task.standing_flags(flagged) == []


def test_what_may_be_a_refusal_is_left_ungraded(caplog):
    row = {"question": "Wo wohnt seine Schwester?", "context": "Er wohnt in Bonn.", "answerable": False}
    rows = [{**row, "prediction": text, "answers": ["Köln"]} for text in ("In Bonn.", "Da muss ich passen.")]
    english = [
        {"question": "Where does his sister live?", "answerable": False, "prediction": text}
        for text in ("San José de Mayo", "Darüber schweigt sich der Text völlig aus.")
    ]
    assert [row["correct"] for row in grade(rows + english)] == [False, None, False, None]
    assert "Left 2 of 4 rows ungraded" in caplog.text


def test_english_rows_load_no_other_language():
    code = (
        "import sys; from rapcal_hf.grading.rows import grade_rows\n"
        "grade_rows([{'question': 'How many are there?', 'prediction': '1,000', 'answers': ['7']}])\n"
        "assert not {'babel', 'py3langid', 'text_to_num', 'unicode_rbnf'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
