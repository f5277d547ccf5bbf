"""A user's teacher. Its stored opinions are known by this file's bytes, so it is never edited."""

ASKED = []


def is_short(rows):
    ASKED.extend(rows)
    return [len(row["prediction"]) < 4 for row in rows]
