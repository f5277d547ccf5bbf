import pytest

from rapcal_hf.workflows import fit
from tests.support.serving import api_rows


@pytest.fixture(scope="module", autouse=True)
def _no_keys_from_outside():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RAPCAL_API_KEY", "RAPCAL_UPSTREAM_KEY", "RAPCAL_ESCALATE_KEY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def api_head():
    """A head on `token_probs`, whose confidence is near the lowest of them."""
    return fit(api_rows(300), disable_tqdm=True)
