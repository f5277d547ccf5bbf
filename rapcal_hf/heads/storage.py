"""A head's folder: finding it, reading it strictly, and replacing it in one step."""

import json
import os
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, cast

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError, RemoteEntryNotFoundError
from safetensors import SafetensorError, safe_open

from rapcal_hf.core.builtin import BUILTIN, BUILTIN_FOLDER
from rapcal_hf.core.files import file_checksum
from rapcal_hf.core.lock import claim
from rapcal_hf.data.output import CONFIG_FILE, HELD_OUT_FILE
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.config import HeadConfig

if TYPE_CHECKING:
    import torch


class HubOptions(TypedDict, total=False):
    """Where on the Hub a head is, and how to get it, as `hf_hub_download` takes them."""

    revision: str | None
    subfolder: str | None
    token: str | bool | None
    cache_dir: str | Path | None
    local_files_only: bool
    force_download: bool


WEIGHTS_FILE = "calibration_head.safetensors"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
# The model's fine-tuned LoRA, where the head has a LoRA of its own on top of it.
TUNING_FILES = ("fine_tuning_config.json", "fine_tuning_model.safetensors")
# Lets `transformers.pipeline` reach our loader. Beside an adapter it keeps transformers from seeking the base model,
# so there it is written only for a local one, which may move.
MARKER_FILE, MARKER = "config.json", '{"model_type": "rapcal"}\n'
CARD_FILE = "README.md"
DIAGRAM_FILE = "reliability.png"
# This and the held-out rows come from the training rows, so they stay on the user's disk.
SEEN_FILE = "seen_questions.json"
# Written by `calibrate` alone: the user's rows with their answers and confidences.
SCORED_FILE = "scored.jsonl"
PUBLIC_FILES = (CONFIG_FILE, WEIGHTS_FILE, *ADAPTER_FILES, *TUNING_FILES, MARKER_FILE, CARD_FILE, DIAGRAM_FILE)
# All that saving a head replaces or removes.
HEAD_FILES = (*PUBLIC_FILES, SEEN_FILE, HELD_OUT_FILE, SCORED_FILE)
HUB_OPTIONS = tuple(HubOptions.__annotations__)
TENSOR_FILES = (WEIGHTS_FILE, ADAPTER_FILES[1], TUNING_FILES[1])
_STAGED, _COMMITTED, _MANIFEST = ".head-staged", ".head-committed", "manifest.json"


def hub_options_in(options: Mapping[str, object]) -> HubOptions:
    """Those of `from_pretrained`'s options that are for the Hub, and are set."""
    return cast(HubOptions, {key: options[key] for key in HUB_OPTIONS if options.get(key) is not None})


def adapters_of(config: HeadConfig) -> list[tuple[str, str]]:
    """The config and weights files of each adapter that a head carries, the one nearest to the base model first."""
    if (config.backbone or {}).get("is_stacked"):
        return [TUNING_FILES, ADAPTER_FILES]
    return [ADAPTER_FILES] if config.has_adapter else []


def carries_fine_tuning(config: HeadConfig) -> bool:
    """Whether the first of those adapters came with the model, and is not the head's own."""
    return any((config.backbone or {}).get(key) for key in ("is_fine_tuned", "is_stacked"))


def is_builtin(name: object) -> bool:
    """Whether `name` has the form `builtin:NAME` of a head that ships in the package."""
    return isinstance(name, str | os.PathLike) and os.fspath(name).startswith(BUILTIN)


def builtin_name(folder: Path) -> str | None:
    """The name of the head that ships in `folder`, or that is being staged there."""
    is_inside = (path := folder.resolve()).parent.is_relative_to(root := BUILTIN_FOLDER.resolve())
    return BUILTIN + path.relative_to(root).parts[0] if is_inside else None


def require_not_builtin(folder: str | os.PathLike[str]) -> None:
    """Reject saving a head under a name that would load another."""
    if is_builtin(folder):
        raise InputError(f"{folder} names a head that ships in the package. Save yours in a folder of another name.")


def find_head(name: str | os.PathLike[str], **hub_options: Unpack[HubOptions]) -> Path | None:
    """The local folder of the head called `name`, downloaded if necessary; None if `name` is not a head."""
    if is_builtin(name):
        ready = {BUILTIN + file.parent.name: file.parent for file in sorted(BUILTIN_FOLDER.glob(f"*/{CONFIG_FILE}"))}
        if os.fspath(name) not in ready:
            raise InputError(f"There is no head called {name}. Those in the package are: {', '.join(ready)}.")
        return ready[os.fspath(name)]
    if os.path.isdir(local := os.path.expanduser(name)):
        folder = Path(local, hub_options.get("subfolder") or "")
        _finish_replacing(folder)
        if (folder / WEIGHTS_FILE).exists() and not (folder / CONFIG_FILE).exists():
            raise HeadError(f"{folder} has {WEIGHTS_FILE} but no {CONFIG_FILE}. Copy the whole head again.")
        return folder if (folder / CONFIG_FILE).exists() else None
    try:
        config_path = Path(hf_hub_download(str(name), CONFIG_FILE, **hub_options))
    except RemoteEntryNotFoundError:
        # Taken for a backbone, a head's LoRA would load silently, and give likelihoods for confidences.
        with suppress(EntryNotFoundError, HfHubHTTPError):
            hf_hub_download(str(name), WEIGHTS_FILE, **hub_options)
            raise HeadError(f"{name} has {WEIGHTS_FILE} but no {CONFIG_FILE}. Upload the whole head again.") from None
        return None
    except EntryNotFoundError:
        return None
    except HFValidationError as error:
        raise unknown_model(name, error) from error
    except HfHubHTTPError:
        # A mirror may reject the files that it lacks. If the repo is unknown, loading it as a backbone says so.
        return None
    # The snapshot's name is its commit, which keeps the files together if the branch moves meanwhile.
    commit = config_path.parents[len(Path(hub_options.get("subfolder") or "").parts)].name
    hub_options["revision"] = commit
    for file in chain([WEIGHTS_FILE], *adapters_of(read_config(config_path.parent))):
        try:
            hf_hub_download(str(name), file, **hub_options)
        except EntryNotFoundError as error:
            raise HeadError(f"The head {name} lacks {file}, or it is not in the cache: {error}") from error
    return config_path.parent


def require_head(name: str | os.PathLike[str], **hub_options: Unpack[HubOptions]) -> Path:
    folder = find_head(name, **hub_options)
    if folder is None:
        raise InputError(
            f"Found no calibration head at '{name}' (no {CONFIG_FILE}). Give the folder that `rapcal fit` or "
            "`rapcal adapt` wrote, or its id on the Hub. A private one needs `hf auth login`, and in offline mode "
            "it must be in the cache."
        )
    return folder


def unknown_model(name: object, cause: Exception) -> InputError:
    return InputError(
        f"Could not load the model '{name}'. Give a local folder or the id of a causal language model on the "
        "Hub, such as HuggingFaceTB/SmolLM2-135M-Instruct; for a private or gated one, run `hf auth login`. "
        f"Cause: {(str(cause).strip() or repr(cause)).splitlines()[0]}"
    )


def read_config(folder: Path) -> HeadConfig:
    path = folder / CONFIG_FILE
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise HeadError(f"{path} is not valid JSON ({error}). Copy or download the head again.") from error
    return HeadConfig.from_dict(stored, str(path))


def read_tensors(
    path: Path, expected: Mapping[str, "torch.Tensor"] | None = None, *, verify: bool = True
) -> dict[str, "torch.Tensor"]:
    """Read a head's tensors. They must be finite, as they were saved, and of the names and shapes of `expected`.

    A preliminary read can skip `verify`, so that a missing tensor is reported rather than a bad checksum.
    """
    advice = "Copy or download the head again."
    try:
        with safe_open(path, "pt") as file:
            found = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (OSError, SafetensorError) as error:
        raise HeadError(f"Could not read {path}: {error}. {advice}") from error
    expected = found if expected is None else expected
    for name in sorted(expected.keys() | found.keys()):
        if name not in found:
            raise HeadError(f"{path} lacks the tensor '{name}'. {advice}")
        if name not in expected:
            raise HeadError(f"{path} has a tensor '{name}' that its config does not describe. {advice}")
        if found[name].shape != expected[name].shape:
            shapes = f"shape {tuple(found[name].shape)}, not {tuple(expected[name].shape)}"
            raise HeadError(f"In {path} the tensor '{name}' has {shapes}. {advice}")
        if not found[name].isfinite().all():
            raise HeadError(f"In {path} the tensor '{name}' is not finite. Train the head again.")
    if verify:
        require_intact(path)
    return found


def tensor_files(folder: Path) -> list[Path]:
    """The files of weights that `folder` has."""
    return [folder / name for name in TENSOR_FILES if (folder / name).exists()]


def checksums(folder: Path, names: Iterable[str] = TENSOR_FILES) -> dict[str, str]:
    """The SHA-256 of each of these files that `folder` has."""
    return {name: file_checksum(folder / name) for name in names if (folder / name).exists()}


def require_intact(path: Path) -> None:
    """Reject a file that is not the one that the config beside it was saved with. Format 1 has no checksums."""
    recorded = json.loads(path.with_name(CONFIG_FILE).read_bytes()).get("checksums")
    if isinstance(recorded, dict) and recorded.get(path.name, (found := file_checksum(path))) != found:
        raise HeadError(
            f"{path} does not match its checksum in {CONFIG_FILE}: it is damaged, or belongs to another head. Copy "
            "or download the head again."
        )


def holds_other_model(folder: Path) -> bool:
    """Whether saving a head here would replace the config of a model or adapter that is not ours."""
    _finish_replacing(folder)
    return is_other_model({name for name in PUBLIC_FILES if (folder / name).exists()})


def is_other_model(files: Container[str]) -> bool:
    return (MARKER_FILE in files or ADAPTER_FILES[0] in files) and CONFIG_FILE not in files


@contextmanager
def replacing_head(folder: Path) -> Iterator[Path]:
    """Yield a folder to write a head into; its files then replace those of the head in `folder`.

    Checkpoints and other files in `folder` stay, so the folder itself cannot be swapped. One rename commits
    the new files instead: a kill before it leaves the earlier head, and after it the next reader or writer
    finishes moving them in.
    """
    require_not_builtin(folder)
    folder = folder.expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    with claim(folder):
        if holds_other_model(folder):
            raise InputError(f"{folder} holds another model, whose files a head would replace. Choose another folder.")
        staged = folder / _STAGED
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        try:
            yield staged
            (staged / _MANIFEST).write_text(json.dumps(sorted(os.listdir(staged))))
            for path in staged.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            staged.rename(folder / _COMMITTED)
        finally:
            shutil.rmtree(staged, ignore_errors=True)
        _finish_replacing(folder)


def _finish_replacing(folder: Path) -> None:
    committed = folder / _COMMITTED
    try:
        names = json.loads((committed / _MANIFEST).read_text())
    except (FileNotFoundError, NotADirectoryError):
        names = []
    for name in set(HEAD_FILES).difference(names) if names else ():
        (folder / name).unlink(missing_ok=True)
    for name in names:
        # An earlier attempt, or another process, may have moved it already.
        with suppress(FileNotFoundError):
            os.replace(committed / Path(name).name, folder / Path(name).name)
    shutil.rmtree(committed, ignore_errors=True)
