"""Write figures one way. The encoder takes "165°F" and "165 °F" for two figures, since their tokens differ."""

import re

# It reads thousands better without a comma, and millions better with them.
_THOUSANDS = re.compile(r"(?<![\d.,])(\d{1,3}),(\d{3})(?!,?\d)")
_MILLIONS = re.compile(r"(?<![\w.,])[1-9]\d{3,11}000\b")
_CENTS = re.compile(r"(?<=[$€£])(\d+)\.00\b")
# Not an ordinal, a decade or "$5m".
_UNIT = re.compile(r"(?<![\w.$€£])(\d+(?:\.\d+)?)(?=°|(?!(?:st|nd|rd|th|s)\b)[A-Za-zµ]{1,4}\b)")
_AFTERNOON = re.compile(r"(?<![\d:])(1[3-9]|2[0-3]):([0-5]\d)(?![\d:]| \()")
_HOUR = re.compile(r"(?i)\b(\d\d?)(?::00|(:\d\d))? ?([ap])(?:m\b|\.m\b(?:\.(?= (?-i:[a-z])|,))?)")


def respelt(text: str) -> str:
    """The same text, with one spelling for each figure, unit and time.

    >>> respelt("Take 1,200mg at 9:00 A.M. or 17:30, for $5.00 or 2500000, on the 3rd.")
    'Take 1200 mg at 9 am or 17:30 (5:30 pm), for $5 or 2,500,000, on the 3rd.'
    """
    text = _MILLIONS.sub(lambda found: f"{int(found[0]):,}", _CENTS.sub(r"\1", _THOUSANDS.sub(r"\1\2", text)))
    text = _AFTERNOON.sub(lambda time: f"{time[0]} ({int(time[1]) - 12}:{time[2]} pm)", text)
    return _UNIT.sub(r"\1 ", _HOUR.sub(lambda time: f"{time[1]}{time[2] or ''} {time[3].lower()}m", text))
