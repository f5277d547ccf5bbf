"""Compare final answers by value. Plain numbers are compared here, and formulas by math-verify under a time limit."""

import atexit
import json
import logging
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from rapcal_hf.data.plain import show
from rapcal_hf.errors import RapcalError
from rapcal_hf.grading.graders import get_grader
from rapcal_hf.grading.numerals import plain_numerals
from rapcal_hf.grading.readings import UndecidedError
from rapcal_hf.grading.text import without_markup

logger = logging.getLogger(__name__)

SECONDS_A_COMPARISON = 5.0
_LONGEST_FORMULA = 1_000
_PLAIN = re.compile(r"(-?)(?:(\d{1,99}) (?=\d+/))?(\d{1,99}(?:\.\d{1,99})?)(?:/(0*[1-9]\d{0,99}))?")
_MONEY = re.compile(r"[$€£¥₹]")
_PROSE = re.compile(r"(?<![\\\w{])(?!sqrt|sin|cos|tan|log|exp)[^\W\d]{3,}")
_SYMBOLS = str.maketrans({"π": r"\pi ", "×": r"\times ", "÷": r"\div ", "−": "-", "∞": r"\infty "})


def number_value(text: str) -> Fraction | None:
    r"""The value of a text that is one number, optionally with a currency sign.

    >>> number_value("$1,200.50"), number_value(r"-\frac{3}{4}"), number_value("2 1/2"), number_value("2 cats")
    (Fraction(2401, 2), Fraction(-3, 4), Fraction(5, 2), None)
    """
    if not (parts := _PLAIN.fullmatch(_plain(text))):
        return None
    sign, whole, above, below = parts.groups()
    return (int(whole or 0) + Fraction(above) / int(below or 1)) * (-1 if sign else 1)


def same_result(said: str, answers: Sequence[str], question: str = "", choices: Sequence[str] = ()) -> bool:
    """Whether a final answer has the value of one of the gold answers. Words go to the default grader.

    Gold with four or more decimal places counts as rounded. An answer may round such gold, or a repeating decimal, to
    two or more places.

    >>> same_result("2/3", ["0.6667"]), same_result("0.67", ["2/3"]), same_result("0.7", ["2/3"])
    (True, True, False)
    """
    return any(_is_same(said.strip(), str(gold).strip(), question, choices) for gold in answers)


def _is_same(said: str, gold: str, question: str, choices: Sequence[str]) -> bool:
    if said == gold:
        return True
    (ours, is_percent), (theirs, is_gold_percent) = map(_number_or_percentage, (said, gold))
    if ours is not None and theirs is not None:
        slack = _rounding(_places(said), _places(gold), theirs)
        # "25%" answers a question whose gold is 25, or 0.25.
        scales = {Fraction(1), Fraction(100) ** (is_gold_percent - is_percent)}
        return any(abs(ours * scale - theirs) <= slack for scale in scales)
    if choices or _PROSE.search(f"{said} {gold}") or not re.search(r"[\d\\+^]", said + gold):
        return bool(said) and get_grader().decide(said, [gold], question, choices)
    verdict = max(len(said), len(gold)) <= _LONGEST_FORMULA and _same_formula(_latex(said), _latex(gold))
    if verdict is None:
        raise UndecidedError(f"Comparing {show(said)} with {show(gold)} timed out.")
    return verdict


def _rounding(places: int, gold_places: int, gold: Fraction) -> Fraction:
    """How far apart two numbers with this many decimal places may be."""
    is_endless = gold_places >= 4 or 10**6 % gold.denominator
    cuts = [gold_places] if gold_places >= 4 else []
    if places >= 2 and is_endless:
        cuts.append(places)
    # A float's own error, as in 0.30000000000000004.
    noise = abs(gold) / 10**14 if max(places, gold_places) > 9 else Fraction(0)
    return max([noise, *(min(Fraction(1, 2 * 10**count), abs(gold) / 20) for count in cuts)])


def _plain(text: str) -> str:
    return plain_numerals(_MONEY.sub("", without_markup(text))).strip()


def _number_or_percentage(text: str) -> tuple[Fraction | None, bool]:
    plain = _plain(text)
    return number_value(plain.removesuffix("%")), plain.endswith("%")


def _places(text: str) -> int:
    decimals = re.search(r"\.(\d+)", _plain(text))
    return len(decimals[1]) if decimals else 0


def _latex(text: str) -> str:
    """LaTeX for the commonest ways to type a formula without it."""
    text = re.sub(r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}", text.strip("$"))
    return re.sub(r"(?<![\\a-z])(pi|sin|cos|tan|log|ln)\b", r"\\\1", text).replace("**", "^").translate(_SYMBOLS)


@lru_cache(maxsize=4096)
def _same_formula(said: str, gold: str) -> bool | None:
    if (verdict := _WORKER.compare(said, gold)) is None:
        logger.warning(
            "Comparing %s with %s took over %g seconds, so the row gets no label.",
            *(show(said), show(gold), SECONDS_A_COMPARISON),
        )
    return verdict


class _Worker:
    """A process that exits when a comparison takes too long, and is then replaced. Any thread may use it.

    It is a plain subprocess, since a process pool would rerun the user's script or fail inside another pool's worker.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self.close)

    def compare(self, said: str, gold: str) -> bool | None:
        """None if the time ran out."""
        with self._lock:
            try:
                process = self._process = self._process or self._start()
                assert process.stdin
                assert process.stdout
                print(json.dumps([said, gold, SECONDS_A_COMPARISON]), file=process.stdin, flush=True)
                verdict = {"1\n": True, "0\n": False}.get(process.stdout.readline())
            except BaseException:
                self.close()  # Or the next question would get this one's answer.
                raise
            if verdict is None:
                self.close()
            return verdict

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()

    @staticmethod
    def _start() -> "subprocess.Popen[str]":
        command = [sys.executable, "-P", str(Path(__file__).with_name("_math_worker.py"))]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        assert process.stdout
        if process.stdout.readline() != "ready\n":
            with process:
                raise RapcalError(f"math-verify does not start. To see why, run: {' '.join(command)}")
        return process


_WORKER = _Worker()
