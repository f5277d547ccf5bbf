import os
import tempfile

# Tiny models gain nothing from threads, and the test workers share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
# Receipts of what commands wrote go there.
_ASSETS = tempfile.TemporaryDirectory()
os.environ["HF_ASSETS_CACHE"] = _ASSETS.name

import pytest  # noqa: E402


@pytest.fixture(scope="session")
def backbone_folder(tmp_path_factory):
    from tests.support.tiny import save_backbone

    return save_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def head_folder(backbone_folder, tmp_path_factory):
    """A fitted head on `backbone_folder`. Copy it before changing it."""
    from rapcal_hf.workflows import fit
    from tests.support.tiny import SHORT_PROMPT, labelled_rows

    folder = tmp_path_factory.mktemp("head")
    fit(labelled_rows(60), model=backbone_folder, out=folder, model_options=SHORT_PROMPT)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from tests.support.tiny import save_encoder

    return save_encoder(tmp_path_factory.mktemp("encoder"))
