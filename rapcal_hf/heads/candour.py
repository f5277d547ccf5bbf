"""Where `adaptation_report` was released."""

from rapcal_hf.heads.adaptation import adaptation_report

__all__ = ["adaptation_report"]
