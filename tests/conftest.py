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


@pytest.fixture(scope="session", autouse=True)
def _opening_encoders():
    """Open a `WordEncoder` in place of the default encoder. Other models load as usual. Yields the real opener."""
    from rapcal_hf.grading import encoder
    from tests.support.encoder import WordEncoder

    real, stand_in = encoder._shared, WordEncoder()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            encoder, "_shared", lambda name, *rest: stand_in if name == encoder.DEFAULT_ENCODER else real(name, *rest)
        )
        yield real


@pytest.fixture(scope="session", autouse=True)
def _opening_locators():
    """The same for the default locator, with a `WordLocator`."""
    from rapcal_hf.readers.fields import locator
    from tests.support.locator import WordLocator

    real, stand_in = locator._shared, WordLocator()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            locator, "_shared", lambda name, *rest: stand_in if name == locator.DEFAULT_LOCATOR else real(name, *rest)
        )
        yield real


@pytest.fixture
def word_encoder():
    """The stand-in, with nothing remembered. Its `pairs` are those that this test has run."""
    from rapcal_hf.grading.encoder import open_encoder

    stand_in = open_encoder()
    stand_in.memory, stand_in.pairs = {}, []
    return stand_in


@pytest.fixture
def real_encoder(_opening_encoders, _opening_locators, monkeypatch):
    """Use the real default encoder and locator in this test. Each is loaded on first use, once for all tests."""
    monkeypatch.setattr("rapcal_hf.readers.fields.locator._shared", _opening_locators)
    monkeypatch.setattr("rapcal_hf.grading.encoder._shared", _opening_encoders)
