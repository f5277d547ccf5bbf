"""What gives each span of a reply its features. Reading a reply is independent of who generated it."""

from rapcal_hf.readers.reader import Reader

__all__ = ["Reader"]
