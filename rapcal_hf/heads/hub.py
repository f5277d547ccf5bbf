"""Sharing a head on the Hugging Face Hub."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import httpx

from rapcal_hf import __version__
from rapcal_hf.errors import HeadError, InputError, WouldReplaceError
from rapcal_hf.heads import card, storage
from rapcal_hf.heads.card import seal_of, sealed
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.fingerprint import read_fingerprint
from rapcal_hf.heads.privacy import HUB_ID, LOCAL_NAME, own_text, private_names, public_config

logger = logging.getLogger(__name__)


class PushToHubMixin:
    """Uploads what the class's `save_pretrained` writes."""

    save_pretrained: Callable[..., None]

    def push_to_hub(
        self,
        repo_id: str,
        *,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        subfolder: str | None = None,
        create_pr: bool = False,
        backbone: str | None = None,
        tags: Sequence[str] = (),
        license: str | None = None,
        force: bool = False,
    ) -> CommitInfo:
        """Upload the head, its LoRA and its card in one commit. Rows and file names are not uploaded.

        The prompt, with its examples, and the options or schema are part of the head. They are listed in the log.

        Args:
            repo_id: `user/name`, or `name` for your own account. The repo is created if it is missing.
            commit_message, commit_description: Describe the commit.
            private: A new repo is private unless this is False. If it is True, a public repo is rejected.
            token: By default that of `hf auth login` or `HF_TOKEN`.
            revision: The branch to commit to. It is created if it is missing.
            subfolder: Where the head goes in the repo, so that one repo can hold several.
            create_pr: Open a pull request instead.
            backbone: The Hub id of a backbone that was loaded from disk, so that others need not give a path.
            tags, license: For the card's metadata.
            force: Replace a model card that was edited on the Hub.
        """
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            upload = Upload.of(Path(folder), backbone=backbone, metadata={"tags": tags, "license": license})
        return upload.send(
            repo_id,
            commit_message=commit_message,
            commit_description=commit_description,
            private=private,
            token=token,
            revision=revision,
            subfolder=subfolder,
            create_pr=create_pr,
            force=force,
        )


@dataclass(frozen=True)
class Upload:
    """The files of a saved head that may be shared, in memory, so that its folder is free to change.

    Attributes:
        edited_card: The folder's card, if it is not the one that was generated.
    """

    config: HeadConfig
    fingerprint: str
    files: Mapping[str, bytes]
    metadata: Mapping[str, object]
    edited_card: str | None

    @classmethod
    def of(
        cls, folder: Path, *, backbone: str | None = None, metadata: Mapping[str, object] | None = None
    ) -> "Upload":
        local = storage.read_config(folder)
        if not local.training:
            raise InputError("This model has no trained head to upload. Train one with `rapcal fit` first.")
        if backbone is not None and (local.backbone is None or not HUB_ID.fullmatch(backbone)):
            raise InputError(
                f"Expected `backbone` to be the Hub id (owner/name) of the head's backbone, found '{backbone}'"
                + (", and this head has none." if local.backbone is None else ".")
            )
        config = public_config(local, backbone)
        checksums = storage.checksums(folder)
        for name in checksums:  # A damaged file must not be uploaded with a valid checksum.
            storage.require_intact(folder / name)
        files = {storage.CONFIG_FILE: config.to_json_string(checksums).encode()}
        files[storage.WEIGHTS_FILE] = (folder / storage.WEIGHTS_FILE).read_bytes()
        for settings, weights in storage.adapters_of(config):
            files[settings] = _public_adapter_config(folder / settings, config)
            files[weights] = (folder / weights).read_bytes()
        if not config.has_adapter:
            files[storage.MARKER_FILE] = storage.MARKER.encode()
        if (diagram := folder / storage.DIAGRAM_FILE).exists():
            files[diagram.name] = diagram.read_bytes()
        given = {key: value for key, value in (metadata or {}).items() if value}
        if (edited := card.edited_card(folder)) is not None:
            edited = _without_local_names(edited, local)
        elif (path := folder / storage.CARD_FILE).exists():
            given = {**card.given_metadata(path.read_text(encoding="utf-8")), **given}
        return cls(config, read_fingerprint(folder), files, given, edited)

    def send(
        self,
        repo_id: str,
        *,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        subfolder: str | None = None,
        create_pr: bool = False,
        force: bool = False,
    ) -> CommitInfo:
        """Commit the files, and delete those of an earlier head that this one lacks."""
        place = PurePosixPath(subfolder or "")
        if place.is_absolute() or ".." in place.parts:
            raise InputError(f"Expected `subfolder` to be a path inside the repo, found '{subfolder}'.")
        api = HfApi(token=token, library_name="rapcal_hf", library_version=__version__)
        with hub_errors(repo_id):
            _require_valid_metadata(api, self._card(repo_id, revision, subfolder))
            repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
            is_private = api.model_info(repo_id).private is not False
            if private and not is_private:
                raise InputError(
                    f"{repo_id} exists and is public. Make it private on the Hub, or choose another repo."
                )
            if revision not in (None, "main") and not create_pr and not str(revision).startswith("refs/pr/"):
                api.create_branch(repo_id, branch=str(revision), exist_ok=True)
            listed = set(api.list_repo_files(repo_id, revision=revision))
            present = {name for name in storage.PUBLIC_FILES if str(place / name) in listed}
            if storage.is_other_model(present):
                raise InputError(
                    f"{repo_id} holds another model, whose files a head would replace. Choose another repo, or a "
                    "subfolder."
                )
            if storage.CARD_FILE in present and not (force or create_pr):
                self._require_replaceable_card(api, repo_id, revision, subfolder)
            self._disclose(repo_id, is_private=is_private)
            files = {**self.files, storage.CARD_FILE: self._card(repo_id, revision, subfolder).encode()}
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                CommitOperationAdd(str(place / name), data) for name, data in files.items()
            ]
            operations += [CommitOperationDelete(str(place / name)) for name in sorted(present - files.keys())]
            return api.create_commit(
                repo_id,
                operations,
                commit_message=commit_message or "Upload calibration head",
                commit_description=commit_description,
                revision=revision,
                create_pr=create_pr,
            )

    def _card(self, repo_id: str, revision: str | None, subfolder: str | None) -> str:
        location = _location(repo_id, revision, subfolder)
        if self.edited_card is not None:
            text = card.with_metadata(self.edited_card, self.config, self.metadata).replace(card.PLACEHOLDER, location)
            return sealed(text, "uploaded")
        has_diagram = storage.DIAGRAM_FILE in self.files
        text = card.render_card(
            self.config,
            has_diagram=has_diagram,
            fingerprint=self.fingerprint,
            location=location,
            metadata=self.metadata,
        )
        return sealed(text, "generated")

    def _require_replaceable_card(self, api: HfApi, repo_id: str, revision: str | None, subfolder: str | None) -> None:
        place: storage.HubOptions = {"revision": revision, "subfolder": subfolder, "token": api.token}
        theirs = Path(api.hf_hub_download(repo_id, storage.CARD_FILE, **place)).read_bytes().decode(errors="replace")
        body, seal = card.body_of(theirs), seal_of(theirs)
        if seal == "generated" or (seal and self.edited_card) or body in self._card(repo_id, revision, subfolder):
            return
        folder = None if seal else storage.find_head(repo_id, **place)
        # A new branch begins with the card of the main one.
        if not any(card.is_generated(theirs, folder, _location(repo_id, at, subfolder)) for at in (revision, None)):
            raise WouldReplaceError.of(f"The card of {repo_id}", "was edited, and the edits would be lost")

    def _disclose(self, repo_id: str, *, is_private: bool) -> None:
        own = list(own_text(self.config))
        if self.edited_card is not None:
            own.append(f"the {storage.CARD_FILE} that you edited")
        listed = "\n  ".join(["This text of yours goes with the head:", *own])
        listed = listed if own else "No text of yours goes with the head."
        if is_tuned := storage.carries_fine_tuning(self.config):
            listed = f"The model's fine-tuned LoRA is uploaded with the head. {listed}"
        level = logging.WARNING if (own or is_tuned) and not is_private else logging.INFO
        logger.log(level, "%s is %s. %s", repo_id, "private" if is_private else "public", listed)


def _location(repo_id: str, revision: str | None, subfolder: str | None) -> str:
    """The source text of the arguments that load the head."""
    keywords = {"revision": revision, "subfolder": subfolder}
    given = [f"{key}={json.dumps(value)}" for key, value in keywords.items() if value]
    return ", ".join([json.dumps(repo_id), *given])


@contextmanager
def hub_errors(repo_id: str) -> Iterator[None]:
    """Turn the client's errors into ones that say what to do."""
    try:
        yield
    except HFValidationError as error:
        raise InputError(f"Expected a repo id such as you/my-head, found '{repo_id}'. {error}") from error
    except httpx.HTTPError as error:
        raise InputError(
            f"Could not upload to {repo_id}. Check the connection, and that your token (`hf auth login` or "
            f"HF_TOKEN) may write there. Cause: {' '.join(str(error).split())}"
        ) from error


def _require_valid_metadata(api: HfApi, text: str) -> None:
    """Have the Hub validate the card's metadata, such as the licence, before the repo is created."""
    try:
        api._validate_yaml(text)  # The public `RepoCard.validate` sends no token, which a private Hub needs.
    except ValueError as error:
        raise InputError(
            f"The Hub did not accept the card's metadata, so nothing was uploaded. Check --license and --tag, and the "
            f"top of the head's {storage.CARD_FILE} if you edited it. Cause: {' '.join(str(error).split())}"
        ) from error


def _without_local_names(text: str, config: HeadConfig) -> str:
    """An edited card may have begun as a generated one that named them."""
    if config.backbone is not None and config.backbone["is_local"] and config.backbone["name"]:
        text = text.replace(config.backbone["name"], "path/to/backbone")
    for name in private_names(config):
        text = text.replace(f"`{name}`", f"`{LOCAL_NAME}`")
    return text


def _public_adapter_config(path: Path, config: HeadConfig) -> bytes:
    assert config.backbone is not None
    about = {"base_model_name_or_path": config.backbone["name"], "revision": config.backbone["revision"]}
    try:
        stored = {**json.loads(path.read_bytes()), **about}
    except (OSError, ValueError, TypeError) as error:
        raise HeadError(f"Could not read {path}: {error}. Copy or download the head again.") from error
    return json.dumps(stored, indent=2, sort_keys=True).encode() + b"\n"
