"""A program written against a release keeps working: its names, arguments, fields and flags stay.

Defaults may change, so only names, order, kind and whether an argument is required are compared.
"""

import json
from pathlib import Path

import pytest

from tests.compatibility import interface

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_KEYWORD = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("stored/*/interface.json")),
    ids=lambda path: path.parent.name,
)
def released(request):
    return json.loads(request.param.read_text())


def breaks(old, new):
    """The parameters for which some call that fits the `old` signature does not fit the `new`."""
    new_kinds = {name: kind for name, kind, _ in new}
    new_order = [name for name, kind, _ in new if kind in POSITIONAL]
    found = set()
    for index, (name, kind, _) in enumerate(old):
        moved = kind in POSITIONAL and new_order[index : index + 1] != [name]
        unnamed = kind in BY_KEYWORD and new_kinds.get(name) not in BY_KEYWORD
        closed = kind.startswith("VAR") and kind not in new_kinds.values()
        if moved or unnamed or closed:
            found.add(name)
    was_required = {name for name, _, required in old if required}
    return found | {name for name, _, required in new if required and name not in was_required}


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda a, b=2, d=0, *, e=0, c=2, **more: None, set()),
        (lambda a=0, b=0, c=0, **more: None, set()),
        (lambda b, a, *, c=0, **more: None, {"a", "b"}),
        (lambda a, *, b=0, c=0, **more: None, {"b"}),
        (lambda a, /, b=0, *, c=0, **more: None, {"a"}),
        (lambda a, b=0, *, c, d, **more: None, {"c", "d"}),
        (lambda a, b=0: None, {"c", "more"}),
    ],
)
def test_the_comparison_tells_a_break_from_an_extension(new, broken):
    old = interface.parameters(lambda a, b=0, *, c=0, **more: None)
    assert breaks(old, interface.parameters(new)) == broken


def test_every_released_name_is_there(released):
    for name in released["names"]:
        assert interface.resolve(name) is not None


def test_every_released_call_still_fits(released):
    broken = {
        name: found
        for name, old in released["signatures"].items()
        if name.partition(":")[2] not in interface.RESULTS
        if (found := breaks(old, interface.parameters(interface.resolve(name))))
    }
    assert broken == {}


def test_every_released_member_of_a_class_is_there(released):
    for name, members in released["members"].items():
        assert set(members) <= set(interface.members(interface.resolve(name))), name


def test_every_released_field_of_a_result_is_there(released):
    results = interface.results()
    for name, fields in released["fields"].items():
        assert [field for field in fields if not hasattr(results[name], field)] == [], name


def test_every_released_flag_is_still_accepted(released):
    commands, old_commands = interface.commands(), set()
    for name, old in released["flags"].items():
        command, flag = name.split(": ")
        old_commands.add(command)
        new = commands[command][flag]
        assert new["takes_value"] == old["takes_value"], name
        if new["choices"] is not None:
            assert old["choices"] is not None and set(old["choices"]) <= set(new["choices"]), name
    for command in old_commands:
        for flag in (flag for flag, new in commands[command].items() if new["required"]):
            assert released["flags"][f"{command}: {flag}"]["required"], (command, flag)
