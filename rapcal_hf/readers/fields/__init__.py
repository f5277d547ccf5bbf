"""Reading the fields of a structured reply against the text that they were taken from."""

from rapcal_hf.readers.fields.reader import FieldReader

__all__ = ["FieldReader"]
