"""A program that was written against a release keeps working. Additions pass, and removals fail."""

import json
from pathlib import Path

import pytest

from tests.release import interface, saved

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.json"))
# Changed on purpose, because the released default gave wrong numbers. A value that a caller gives still wins.
CHANGED_DEFAULTS = {
    "rapcal_hf.calibration:AdaptiveCalibratorEnsemble": [
        "__init__: the default of `extrapolate` was True and is False"
    ],
}


def pinned(file):
    return [
        pytest.param(key, entry, id=f"{release.name} {key}")
        for release in RELEASES
        for key, entry in json.loads((release / file).read_text()).items()
    ]


@pytest.mark.parametrize(("name", "released"), pinned("names.json"))
def test_a_released_name_keeps_its_paths_members_and_parameters(name, released):
    breaks = list(interface.name_breaks(released))
    assert breaks == CHANGED_DEFAULTS.get(name, []), "\n".join([name, *breaks])


@pytest.mark.parametrize(("command", "released"), pinned("flags.json"))
def test_a_released_command_keeps_its_flags(command, released):
    assert not (breaks := list(interface.flag_breaks(released, interface.flags(*command.split())))), breaks


@pytest.fixture(scope="module")
def routes():
    return interface.routes(saved.open_head(saved.HEADS / "v1/token_probs"))


@pytest.mark.parametrize(("route", "fields"), pinned("routes.json"))
def test_a_released_route_keeps_its_fields(routes, route, fields):
    assert set(fields) <= set(routes[route])


@pytest.mark.parametrize(
    ("present", "breaks"),
    [
        (lambda a, b=1, added=0, *, c=2, also=0, **others: 0, False),
        (lambda a=0, b=1, c=2, **kwargs: 0, False),
        (lambda a, *, c=2, **kwargs: 0, True),
        (lambda a, added=0, b=1, *, c=2, **kwargs: 0, True),
        (lambda a, *, b=1, c=2, **kwargs: 0, True),
        (lambda a, /, b=1, *, c=2, **kwargs: 0, True),
        (lambda a, b=1, *, c=3, **kwargs: 0, True),
        (lambda a, b=1, *, c=2, added, **kwargs: 0, True),
        (lambda a, b=1, *, c=2: 0, True),
    ],
)
def test_the_check_of_parameters_tells_additions_from_breaks(present, breaks):
    released = interface.parameters(lambda a, b=1, *, c=2, **kwargs: 0)
    assert any(interface.parameter_breaks(released, interface.parameters(present))) == breaks


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        ({"choices": ["a", "b", "c"]}, False),
        ({"values": "+"}, False),
        ({"choices": ["a"]}, True),
        ({"values": 0}, True),
        ({"required": True}, True),
    ],
)
def test_the_check_of_flags_tells_additions_from_breaks(change, breaks):
    flag = {"values": None, "choices": ["a", "b"], "required": False}
    assert any(interface.flag_breaks({"--old": flag}, {"--old": flag | change, "--new": flag})) == breaks
    assert list(interface.flag_breaks({"--old": flag}, {"--new": flag})) == ["--old is gone"]
