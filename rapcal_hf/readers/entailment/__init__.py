"""Reading a reply against its context with an NLI encoder."""

from rapcal_hf.readers.entailment.reader import EntailmentReader

__all__ = ["EntailmentReader"]
