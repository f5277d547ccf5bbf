"""Describe the public interface of the `rapcal_hf` that is imported, and say where it breaks an earlier one."""

import argparse
import dataclasses
import importlib
import inspect
import pkgutil
import queue
import threading
from contextlib import contextmanager, suppress
from unittest import mock

import requests
from transformers import TrainingArguments

import rapcal_hf
from rapcal_hf import workflows
from rapcal_hf.cli import main

INTERNAL_MARK = "For the package's own use"
CALLED_SPECIAL_METHODS = ("__init__", "__call__")
OTHER_SPECIAL_METHODS = ("__len__", "__iter__", "__getitem__", "__enter__", "__exit__")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "rapcal_hf"


def public_names():
    """Each exported object, under the first of the paths that it can be imported from."""
    modules = [found.name for found in pkgutil.walk_packages(rapcal_hf.__path__, "rapcal_hf.")]
    described = {}
    for module in map(importlib.import_module, ["rapcal_hf", *(name for name in modules if "__main__" not in name)]):
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            is_defined = inspect.isroutine(value) or inspect.isclass(value)
            home = value.__module__ if is_defined and is_ours(value) and value.__name__ == name else module.__name__
            entry = described.setdefault((home, name), {"paths": [], **_describe(value)})
            entry["paths"] = list(dict.fromkeys([*entry["paths"], f"{module.__name__}:{name}", f"{home}:{name}"]))
    return {entry["paths"][0]: entry for entry in described.values()}


def _describe(value):
    if inspect.isclass(value) and is_ours(value):
        return _describe_class(value)
    if inspect.isroutine(value):
        return {"parameters": parameters(value)}
    return {"items": list(value)} if isinstance(value, tuple | dict) else {}


def _describe_class(cls):
    own = [base for base in cls.__mro__ if is_ours(base)]
    libraries = [base for base in cls.__mro__ if not is_ours(base)]
    members = {}
    for name in sorted({name for base in own for name in vars(base)} - set(field_names(cls))):
        member = inspect.getattr_static(cls, name)
        is_method = inspect.isfunction(getattr(member, "__func__", member))
        if name.startswith("_") and name not in CALLED_SPECIAL_METHODS + OTHER_SPECIAL_METHODS:
            continue
        if type(member).__module__.startswith("sklearn") or (is_method and INTERNAL_MARK in (member.__doc__ or "")):
            continue
        members[name] = parameters(getattr(cls, name)) if is_method and name not in OTHER_SPECIAL_METHODS else None
        if members[name] and "*args" in members[name] and any(hasattr(base, name) for base in libraries):
            # It hands its arguments on to a library's method, so they are that library's to keep.
            members[name] = {key: value for key, value in members[name].items() if not key.startswith("*")}
    if issubclass(cls, TrainingArguments):
        # Ours follow a hundred that come and go with transformers, so they can only be given by name.
        declared = {name for base in own for name in inspect.get_annotations(base)}
        members["__init__"] = {
            name: {**entry, "kind": "KEYWORD_ONLY"} for name, entry in members["__init__"].items() if name in declared
        }
    fields = [name for name in field_names(cls) if any(name in inspect.get_annotations(base) for base in own)]
    bases = {parent.__name__ for base in own for parent in base.__bases__ if parent in libraries}
    return {"bases": sorted(bases - {"object", "ABC", "Generic", "Protocol"}), "fields": fields, "members": members}


def field_names(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(getattr(cls, "_fields", ()))


def parameters(function):
    """The kind and default of each parameter, in order. No caller depends on the names of `*args` and `**kwargs`."""
    described = {}
    for name, parameter in inspect.signature(function).parameters.items():
        key = {parameter.VAR_POSITIONAL: "*args", parameter.VAR_KEYWORD: "**kwargs"}.get(parameter.kind, name)
        described[key] = {"kind": parameter.kind.name}
        if parameter.default is not parameter.empty:
            described[key]["default"] = getattr(parameter.default, "__name__", None) or repr(parameter.default)
    return described


# A fixed value that has given way to one chosen from the rows. A value that a caller gives still wins.
CHOSEN_FROM_DATA = {"l2_states": ["None"], "l2_statistics": ["None"]}


def parameter_breaks(released, present):
    """Why a call that fits the `released` parameters may fail, or mean something else, with the `present` ones."""
    before, after = ([name for name in found if found[name]["kind"] in POSITIONAL] for found in (released, present))
    if after[: len(before)] != before:
        yield f"the positional parameters were {before} and are {after}"
    for name, old in released.items():
        new = present.get(name)
        if new is None:
            yield f"`{name}` is gone"
        elif new["kind"] not in (old["kind"], "POSITIONAL_OR_KEYWORD"):
            yield f"`{name}` was {old['kind']} and is {new['kind']}"
        elif "default" in old and new.get("default") not in (old["default"], *CHOSEN_FROM_DATA.get(name, ())):
            yield f"the default of `{name}` was {old['default']} and is {new.get('default', 'gone')}"
    for name, new in present.items():
        if name not in (*released, "self", "*args", "**kwargs") and "default" not in new:
            yield f"the new `{name}` has no default"


def name_breaks(released):
    """What is missing from, or changed in, one entry of `public_names`."""
    found = []
    for path in released["paths"]:
        try:
            found.append(pkgutil.resolve_name(path))
        except (ImportError, AttributeError):
            yield f"{path} cannot be imported"
    for value in found[:1]:
        if any(other != value for other in found):
            yield f"{released['paths']} are not all one object"
        if "parameters" in released:
            yield from parameter_breaks(released["parameters"], parameters(value))
        yield from (f"{item!r} is gone" for item in released.get("items", ()) if item not in value)
        if "members" in released:
            yield from _class_breaks(released, value)


def _class_breaks(released, cls):
    bases = [base.__name__ for base in cls.__mro__]
    yield from (f"it is no {base}" for base in released["bases"] if base not in bases)
    yield from (f"the field `{name}` is gone" for name in released["fields"] if name not in field_names(cls))
    for name, old in released["members"].items():
        if not hasattr(cls, name):
            yield f"`{name}` is gone"
        elif old is not None:
            yield from (f"{name}: {why}" for why in parameter_breaks(old, parameters(getattr(cls, name))))


def _parser(*command):
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as shown, suppress(SystemExit):
        main([*command, "--help"])
    return shown.call_args.args[0]


def commands():
    (choice,) = (action for action in _parser()._actions if action.choices)
    return list(choice.choices)


def flags(*command):
    """For each spelling of each flag: how many values it takes, which ones, and whether it must be given."""
    return {
        flag: {"values": action.nargs, "choices": action.choices and list(action.choices), "required": action.required}
        for action in _parser(*command)._actions
        for flag in action.option_strings
    }


def flag_breaks(released, present):
    wider = {None: ("?", "+", "*"), 0: ("?", "*"), "?": ("*",), "+": ("*",)}
    for flag, old in released.items():
        new = present.get(flag)
        if new is None:
            yield f"{flag} is gone"
        elif new["values"] not in (old["values"], *wider.get(old["values"], ())):
            yield f"{flag} takes another number of values"
        elif new["choices"] and not (old["choices"] and set(old["choices"]) <= set(new["choices"])):
            yield f"{flag} takes only {new['choices']}"
    for flag, new in present.items():
        if new["required"] and not released.get(flag, {}).get("required"):
            yield f"{flag} has become required"


@contextmanager
def _serving(head):
    ready = queue.Queue()
    options = {"port": 0, "on_ready": lambda *started: ready.put(started)}
    server = threading.Thread(target=workflows.serve, args=[head], kwargs=options, daemon=True)
    server.start()
    url, stop = ready.get(timeout=120)
    try:
        yield url
    finally:
        stop()
        server.join()


def routes(head):
    """The routes of a server of `head`, with the fields of each one's request and reply."""
    with _serving(head) as url, requests.Session() as client:
        client.trust_env = False
        schema = client.get(f"{url}/openapi.json", timeout=60).json()
        # The schema lists neither itself nor the page.
        described = {f"GET {path}": [] for path in ("/", "/openapi.json") if client.get(url + path, timeout=60).ok}

    def fields(side, body):
        reference = body.get("content", {}).get("application/json", {}).get("schema", {}).get("$ref", "")
        model = schema["components"]["schemas"].get(reference.rpartition("/")[2], {})
        return [f"{side}.{name}" for name in model.get("properties", ())]

    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            request, reply = operation.get("requestBody", {}), operation["responses"]["200"]
            described[f"{method.upper()} {path}"] = fields("request", request) + fields("reply", reply)
    return described
