"""A trainer's uploads. Trainer's own would send pickled arguments and stray files, and a LoRA without its head."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers import Trainer
from transformers.trainer_utils import HubStrategy

from rapcal_hf.errors import InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.card import with_metadata
from rapcal_hf.heads.hub import Upload, hub_errors
from rapcal_hf.heads.redaction import public_config

logger = logging.getLogger(__name__)
# The keywords of transformers' and trl's `create_model_card`, and the metadata that each sets.
_CARD_KEYWORDS = {
    "language": "language",
    "license": "license",
    "tags": "tags",
    "dataset_name": "datasets",
    "dataset_tags": "datasets",
}


class PushingTrainer(Trainer):
    """A Trainer that uploads the head, its LoRA and its card, and nothing else."""

    _pending_push: Future | None = None
    _card_metadata: Mapping[str, Any] = {}

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.args.hub_strategy in (HubStrategy.CHECKPOINT, HubStrategy.ALL_CHECKPOINTS):
            raise InputError(
                f"hub_strategy '{self.args.hub_strategy.value}' would upload pickles and the training rows' targets. "
                "Use 'every_save' or 'end'."
            )
        with hub_errors(self.args.hub_model_id or Path(self.args.output_dir).absolute().name):
            super().init_hf_repo(token=token, private=private)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card: Any,
    ) -> Any:
        """Save in `output_dir`, and upload to `hub_model_id`. Every process calls it, and the main one uploads.

        Returns the commit, or a future of it without `blocking`. `card` takes `language`, `license`, `tags` and
        `dataset_name`.
        """
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        if self.hub_model_id is None:
            self.init_hf_repo(token=token, private=private)
        self._finish_current_push()
        upload = Upload.of(Path(self.args.output_dir), metadata={**self._card_metadata, **_metadata(card)})
        future = self._send(upload, commit_message, token, revision)
        if blocking:
            return future.result()
        self._pending_push = future
        return future

    def create_model_card(self, **card: Any) -> None:
        """Save the head, whose card comes with it, and add `language`, `license`, `tags` or `dataset_name`."""
        self._card_metadata = _metadata(card)
        self.save_model(_internal_call=True)
        if self.args.should_save:
            folder = Path(self.args.output_dir)
            path, config = folder / storage.CARD_FILE, public_config(storage.read_config(folder))
            path.write_bytes(with_metadata(path.read_bytes().decode(), config, self._card_metadata).encode())

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if not self.is_world_process_zero() or self.args.hub_strategy == HubStrategy.END:
            return
        if self._pending_push is not None and not self._pending_push.done() and not self.args.hub_always_push:
            return
        self._finish_current_push()
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        message = f"Training in progress, step {self.state.global_step}"
        self._pending_push = self._send(Upload.of(Path(checkpoint_folder)), message)

    def _send(
        self, upload: Upload, message: str | None, token: str | None = None, revision: str | None = None
    ) -> Future:
        options = {"token": token or self.args.hub_token, "revision": revision or self.args.hub_revision}
        return HfApi().run_as_future(upload.send, self.hub_model_id, commit_message=message, **options)

    def _finish_current_push(self) -> None:
        pending, self._pending_push = self._pending_push, None
        # A failed upload must not cost the training.
        if pending is not None and (error := pending.exception()) is not None:
            logger.warning("An upload in the background failed: %s", error)


def _metadata(card: dict[str, Any]) -> dict[str, Any]:
    if unused := [name for name, value in card.items() if value is not None and name not in _CARD_KEYWORDS]:
        logger.warning("A head's card has no place for %s.", ", ".join(unused))
    return {_CARD_KEYWORDS[name]: value for name, value in card.items() if value and name in _CARD_KEYWORDS}
