"""Rows in, confidences out: from a head, a served head or a function."""
