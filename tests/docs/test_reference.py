import pkgutil
import re

from tests.support.docs import ROOT


def test_every_name_in_the_reference_can_be_imported():
    names = re.findall(r"^::: (\S+)", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    assert "rapcal_hf.workflows.calibrate" in names
    for name in names:
        pkgutil.resolve_name(name)
