"""Reading a head that belongs with a backbone, and finding that backbone."""

from pathlib import Path
from typing import Any

from rapcal_hf.errors import HeadError
from rapcal_hf.heads import storage
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling import identity


def read_head(folder: Path, name: object) -> tuple[CalibrationHead, dict[str, Any]]:
    """A head that needs a backbone, and what it recorded of that one."""
    head = CalibrationHead.from_pretrained(folder)
    recorded = head.config.backbone
    if recorded is None:
        raise HeadError(
            f"The head {name} reads `{head.config.reads}` and has no backbone. Use it with `rapcal score`, or load "
            "it with CalibrationHead.from_pretrained."
        )
    missing = [f"backbone.{key}" for key in identity.DESCRIPTION if key not in recorded]
    if missing := missing + ["prompt"] * (head.config.prompt is None):
        raise HeadError(f"{folder / storage.CONFIG_FILE} lacks {', '.join(missing)}. Copy or download the head again.")
    return head, recorded


def recorded_backbone(recorded: dict[str, Any], name: object) -> str:
    """The id or the folder of the backbone that the head called `name` was trained on."""
    backbone = recorded["name"]
    if not backbone or (recorded["is_local"] and not Path(backbone).is_dir()):
        raise HeadError(
            f"The head {name} was trained on a local backbone ({backbone or recorded['model_type']}) that is not "
            "here. Give its path with --backbone (in Python, backbone=)."
        )
    return backbone
