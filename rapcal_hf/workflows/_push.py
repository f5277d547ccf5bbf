"""Upload a saved head to the Hugging Face Hub."""

import logging
import os
from collections.abc import Sequence

from huggingface_hub import CommitInfo

from rapcal_hf.errors import InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.hub import Upload

logger = logging.getLogger(__name__)


def push(
    model: str | os.PathLike[str],
    *,
    repo_id: str,
    backbone: str | None = None,
    tags: Sequence[str] = (),
    license: str | None = None,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    commit_message: str | None = None,
    create_pr: bool = False,
    force: bool = False,
) -> CommitInfo:
    """Upload the head in the folder `model`, without loading its backbone. A card that you edited is kept.

    The other arguments are those of `CalibratedCausalLM.push_to_hub`.
    """
    if not (storage.is_builtin(model) or os.path.isdir(os.path.expanduser(model))):
        raise InputError(f"{model} is not a folder. Give the one that `rapcal fit` or `rapcal adapt` wrote.")
    folder = storage.require_head(model)
    for _, weights in storage.adapters_of(CalibrationHead.from_pretrained(folder).config):
        # Without the backbone the names and shapes are unknown, but a damaged file shows.
        storage.read_tensors(folder / weights)
    upload = Upload.of(folder, backbone=backbone, metadata={"tags": tags, "license": license})
    commit = upload.send(
        repo_id,
        commit_message=commit_message,
        private=private,
        token=token,
        revision=revision,
        subfolder=subfolder,
        create_pr=create_pr,
        force=force,
    )
    if upload.config.backbone is not None and not upload.config.backbone["name"]:
        logger.warning(
            "The head's backbone was loaded from disk, so whoever loads the head must give its path. If it is on "
            "the Hub, push again with --backbone OWNER/NAME."
        )
    return commit
