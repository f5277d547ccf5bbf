"""Copy a ready head into a new head's config, where it becomes a `PretrainedReader`."""

from typing import Any

from rapcal_hf.heads.config import stored_reader
from rapcal_hf.heads.head import CalibrationHead


def as_reader(head: CalibrationHead) -> dict[str, Any]:
    """The entry of `HeadConfig.readers` that gives the logit of `head`, a linear head with only readers."""
    config = head.config
    assert head.has_only_readers
    assert (config.kind, config.start, config.shift, config.temperature) == ("linear", 0, 0, 1)
    copied = {"mean": head.mean, "spread": head.spread, "weight": head.weight * head.prior_scale + head.correction}
    settings = {"name": head.name_or_path, "readers": list(config.readers)}
    settings |= {name: values.tolist() for name, values in copied.items()}
    return stored_reader({"type": "pretrained", "config": settings})
