"""Every object and member that the reference lists can be imported."""

import dataclasses
import inspect
import pkgutil
import re
import textwrap

import pytest
import yaml

from tests.support.docs import ROOT

ENTRIES = re.findall(r"^::: (\S+)\n((?: +.*\n)*)", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)


def has_member(owner, name):
    if hasattr(owner, name):
        return True
    if dataclasses.is_dataclass(owner) and name in {field.name for field in dataclasses.fields(owner)}:
        return True
    # An attribute that only instances have, or that a protocol only annotates.
    bases = [base for base in getattr(owner, "__mro__", ()) if base.__module__.startswith("rapcal_hf")]
    return any(name in inspect.get_annotations(base) or f"self.{name}" in inspect.getsource(base) for base in bases)


@pytest.mark.parametrize(("path", "settings"), ENTRIES, ids=[path for path, _ in ENTRIES])
def test_an_entry_and_its_members_resolve(path, settings):
    owner = pkgutil.resolve_name(path)
    members = (yaml.safe_load(textwrap.dedent(settings)) or {}).get("options", {}).get("members") or ()
    assert [name for name in members if not has_member(owner, name)] == []


def test_the_reference_has_entries():
    assert any(path.startswith("rapcal_hf.workflows") for path, _ in ENTRIES)
