"""A trainer's uploads. Trainer's own would send pickled arguments and stray files, and a LoRA without its head."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

from huggingface_hub import CommitInfo, HfApi
from transformers import TrainerCallback, TrainingArguments
from transformers.trainer_utils import HubStrategy

from rapcal_hf.errors import InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.card import edited_card, sealed, with_metadata
from rapcal_hf.heads.hub import Upload
from rapcal_hf.heads.privacy import public_config

logger = logging.getLogger(__name__)
# The keywords of transformers' and trl's `create_model_card`, and the metadata that each sets.
_CARD_KEYWORDS = {
    "language": "language",
    "license": "license",
    "tags": "tags",
    "dataset_name": "datasets",
    "dataset_tags": "datasets",
}


class Uploader(TrainerCallback):
    """Uploads saved heads in the background, one after another: the head, its LoRA and its card, and nothing else."""

    def __init__(self, args: TrainingArguments) -> None:
        self._args, self.private = args, args.hub_private_repo
        self._pending: Future[CommitInfo] | None = None
        self._metadata: dict[str, object] = {}

    def check_strategy(self) -> None:
        if self._args.hub_strategy in (HubStrategy.CHECKPOINT, HubStrategy.ALL_CHECKPOINTS):
            raise InputError(
                f"hub_strategy '{self._args.hub_strategy.value}' would upload pickles and the training rows' "
                "targets. Use 'every_save' or 'end'."
            )

    @property
    def wants_checkpoint(self) -> bool:
        """Whether a checkpoint that was just saved should be uploaded."""
        is_busy = self._pending is not None and not self._pending.done()
        return self._args.hub_strategy != HubStrategy.END and (self._args.hub_always_push or not is_busy)

    def describe(self, card: Mapping[str, object]) -> None:
        """Add the keywords of `create_model_card` to the card in the output folder, and to every later upload."""
        self._metadata, folder = _metadata(card), Path(self._args.output_dir)
        path, config = folder / storage.CARD_FILE, public_config(storage.read_config(folder))
        text = with_metadata(path.read_bytes().decode(), config, self._metadata)
        path.write_bytes((sealed(text, "generated") if edited_card(folder) is None else text).encode())

    def upload(
        self, folder: str, repo_id: str, card: Mapping[str, object], *, blocking: bool = False, **options: object
    ) -> CommitInfo | Future[CommitInfo]:
        """Upload the head in `folder`, which is read before this returns. `options` are those of `Upload.send`."""
        self.wait()
        upload = Upload.of(Path(folder), metadata={**self._metadata, **_metadata(card)})
        defaults = {"token": self._args.hub_token, "revision": self._args.hub_revision, "private": self.private}
        given = {name: value for name, value in options.items() if value}
        future = HfApi().run_as_future(upload.send, repo_id, **{**defaults, **given})
        if blocking:
            return future.result()
        self._pending = future
        return future

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        # A failed upload must not stop the training.
        if pending is not None and (error := pending.exception()) is not None:
            logger.warning("An upload in the background failed: %s", error)

    def on_train_end(self, *_: object, **__: object) -> None:
        self.wait()


def _metadata(card: Mapping[str, object]) -> dict[str, object]:
    if unused := [name for name, value in card.items() if value is not None and name not in _CARD_KEYWORDS]:
        logger.warning("A head's model card does not support %s.", ", ".join(unused))
    return {_CARD_KEYWORDS[name]: value for name, value in card.items() if value and name in _CARD_KEYWORDS}
