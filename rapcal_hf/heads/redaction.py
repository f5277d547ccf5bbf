"""A head's config as others may see it: without the paths of the machine that trained it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rapcal_hf.heads.config import HeadConfig

HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
# From where an absolute, home or dotted path (or a URL's host) begins, up to its last part.
_FOLDERS = re.compile(r"(?:^|(?<=[\s:=('\"]))(?:~[\w.-]*|\.{1,2}|[A-Za-z]:)?[\\/](?:.*[\\/])?", re.DOTALL)
_SPLIT = re.compile(r" \([^()]*\)$")


def public_config(config: HeadConfig, backbone_id: str | None = None) -> HeadConfig:
    """A copy without local paths. A local backbone loses its name, or takes `backbone_id` for one.

    The prompt stays as it is, whatever it holds: the head is valid with no other.
    """
    backbone = config.backbone
    if backbone is not None and (backbone_id or backbone["is_local"]):
        backbone = {**backbone, "name": backbone_id, "is_local": not backbone_id, "revision": None, "subfolder": None}
    training = _without_folders(config.training)
    if "domains" in training:
        training["domains"] = [_domain(name) for name in config.training["domains"]]
    return replace(config, backbone=backbone, grader=_without_folders(config.grader), training=training)


def hub_dataset(domain: str) -> str | None:
    """The data set's id, if `domain` reads as `owner/name (split)` and is no folder."""
    name = _SPLIT.sub("", domain)
    return name if name != domain and HUB_ID.fullmatch(name) and not Path(name).exists() else None


def _domain(name: str) -> str:
    return name if hub_dataset(name) else re.split(r"[\\/]+(?=[^\\/ ])", name)[-1]


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_folders(item) for item in value]
    return _FOLDERS.sub("", value) if isinstance(value, str) else value
