import gc
import os
import shutil
import tempfile

# Tiny models gain nothing from threads, and the test workers share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
# Receipts of what commands wrote go there.
_ASSETS = tempfile.TemporaryDirectory()
os.environ["HF_ASSETS_CACHE"] = _ASSETS.name

import pytest  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def _cheap_collections():
    """A Trainer collects garbage several times a run. Each time it would walk all imported modules, for a second."""
    gc.collect()
    gc.freeze()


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


def _standing_in(module, default, stand_in):
    """Have the module open `stand_in` in place of its default model. Others load as usual. Yields the real opener."""
    real = module._shared
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "_shared", lambda name, *rest: stand_in if name == default else real(name, *rest))
        yield real


@pytest.fixture(scope="session", autouse=True)
def _opening_encoders():
    from rapcal_hf.grading import encoder
    from tests.support.encoder import WordEncoder

    yield from _standing_in(encoder, encoder.DEFAULT_ENCODER, WordEncoder())


@pytest.fixture(scope="session", autouse=True)
def _opening_locators():
    from rapcal_hf.readers.fields import locator
    from tests.support.locator import WordLocator

    yield from _standing_in(locator, locator.DEFAULT_LOCATOR, WordLocator())


@pytest.fixture(scope="session", autouse=True)
def _adapting_to_few_rows():
    """Most tests adapt to a handful of rows, to be quick or to be checked by hand. Yields the real minimum."""
    from rapcal_hf.training import labels

    real, labels.FEWEST_TO_ADAPT = labels.FEWEST_TO_ADAPT, 1
    yield real
    labels.FEWEST_TO_ADAPT = real


@pytest.fixture
def real_minimum(_adapting_to_few_rows, monkeypatch):
    monkeypatch.setattr("rapcal_hf.training.labels.FEWEST_TO_ADAPT", _adapting_to_few_rows)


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


# For a module only: Playwright keeps an event loop running in this thread, which breaks `asyncio.run`.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no `chromium` on PATH.")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=[only_loopback, "--disable-gpu"])


@pytest.fixture
def open_page(browser):
    """Open a URL, a file or a blank page in a new window. An error in a page's script fails the test."""
    pages, errors = [], []

    def opened(address=None, width=1100, theme="light", **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 844}, color_scheme=theme, **options))
        page.on("pageerror", errors.append)
        if address is not None:
            page.goto(address if isinstance(address, str) else address.as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert errors == []
