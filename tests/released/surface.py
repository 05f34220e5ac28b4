"""Describes the installed package's public surface as JSON.

To pin a release, install it and run: python -m tests.released.surface > tests/released/COMMIT.json
"""

import dataclasses
import functools
import importlib
import inspect
import json
import warnings
from pathlib import Path

import typer

import structlens_fast as sl
from structlens_fast.cli.app import app
from tests import tiny

STORED = Path(__file__).parents[1] / "data" / "stored" / "v1"
COMPAT_MODULES = [
    "allennlp",
    "apted",
    "apted.apted",
    "apted.config",
    "apted.helpers",
    "networkx",
    "scipy",
    "stanza",
    "structural_probes",
    "supar",
    "teds",
    "tensorflow_text",
    "ufal",
    "zss",
    "structlens",
    "structlens.core",
    "structlens.masking",
    "structlens.metrics",
    "structlens.similarity",
    "structlens.utils",
    "structlens.utils.logging_config",
]
# Not exported by name, but the only way to reach what a released function takes or warns with.
OTHER_PATHS = [
    "structlens_fast.cli.main",
    "structlens_fast.data.corpus.Corpus",
    "structlens_fast.data.items.Question",
    "structlens_fast.data.items.Summary",
    "structlens_fast.feedback.Notice",
]


def describe_default(default):
    if default is inspect.Parameter.empty:
        return "required"
    return default.__name__ if inspect.isfunction(default) else repr(default)


def parameters(function):
    """Each parameter's name, kind and default. Empty for what cannot be called or inspected."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[each.name, each.kind.name, describe_default(each.default)] for each in found]


def resolve(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def public_paths():
    paths = [f"structlens_fast.{name}" for name in [*sl.__all__, *sl._LAZY]] + OTHER_PATHS
    for name in COMPAT_MODULES:
        module = importlib.import_module(f"structlens_fast.compat.{name}")
        defined_here = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__ and not key.startswith("_")
        ]
        paths += [f"{module.__name__}.{key}" for key in getattr(module, "__all__", defined_here)]
    return sorted(paths)


def attributes(value):
    """An object's public attributes, with the parameters of those that are methods."""
    found = {}
    for name in dir(value):
        if name.startswith("_") and name not in ("_repr_html_", "__call__"):
            continue
        member = inspect.getattr_static(value, name)
        is_method = inspect.isfunction(member) or isinstance(member, classmethod)
        found[name] = parameters(getattr(value, name)) if is_method else []
    return found


@functools.cache
def returned_objects():
    """One of everything that a public function hands to its caller."""
    analysis = sl.load(STORED / "analysis")
    evaluation = sl.load(STORED / "evaluation")
    dynamics = sl.load(STORED / "dynamics")
    report = sl.build_report(evaluation)
    deciding = {**dynamics.records[0], "kept": True}
    deciding["probabilities"] = deciding["probabilities"].copy()
    deciding["probabilities"][0] = 1 - deciding["probabilities"][-1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pruned = sl.prune(tiny.model(), tiny.TEXTS, count=1, tokenizer=tiny.tokenizer())
    structlens = importlib.import_module("structlens_fast.compat.structlens")
    diff = sl.load(STORED / "diff")
    syntax = sl.load(STORED / "syntax")
    return [
        diff,
        *diff.pairs.values(),
        syntax,
        syntax.edges,
        analysis.samples[0].edge_kinds,
        sl.island_contrast([analysis.similarity["edge-edit"]] * 4),
        sl.Tree.from_brackets("{a}"),
        sl.EditCosts(),
        analysis,
        analysis.samples[0],
        evaluation,
        evaluation.scores[0],
        sl.load(STORED / "confidence"),
        dynamics,
        dynamics.traces[0],
        dynamics.sets[0],
        dataclasses.replace(dynamics, records=[deciding]).border_test(),
        report,
        report.tables["scores"],
        pruned,
        pruned.loaded,
        sl.Lens(tiny.model()),
        sl.find_islands(analysis.similarity["edge-edit"]),
        sl.frequent_subtrees([[0, 0], [0, 0]], size=2)[0],
        sl.read_corpus(__file__),
        resolve("structlens_fast.data.items.Question")("?", ("a", "b")),
        resolve("structlens_fast.data.items.Summary")("a", ("b",)),
        structlens.SpanningTree(0, [0]),
        structlens.StructLens(),
        structlens.StructLensDistance(),
    ]


def commands(command=None, path="structlens-fast"):
    """By command: its arguments in order, and its flags with their defaults and ranges."""
    command = command or typer.main.get_command(app)
    own = {"arguments": [], "flags": {}}
    for parameter in command.params:
        bounded = getattr(parameter, "type", parameter)  # typer's versions keep it in either
        traits = {
            "default": repr(parameter.default),
            "required": parameter.required,
            "several": parameter.multiple or parameter.nargs != 1,
            "range": [getattr(bounded, end, None) for end in ("min", "max")],
        }
        if parameter.param_type_name == "argument":
            own["arguments"].append(traits)
        else:
            own["flags"] |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], traits)
    found = {path: own}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def types():
    return {type(value).__name__: attributes(value) for value in returned_objects()}


def surface():
    return {
        "star": sorted(sl.__all__),
        "names": {path: parameters(resolve(path)) for path in public_paths()},
        "types": types(),
        "commands": commands(),
    }


if __name__ == "__main__":
    sections = []
    for section, content in surface().items():
        if isinstance(content, dict):  # one line for each entry keeps a release's diff readable
            rows = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in content.items())
            sections.append(f' "{section}": {{\n{rows}\n }}')
        else:
            sections.append(f' "{section}": {json.dumps(content)}')
    print("{\n" + ",\n".join(sections) + "\n}")
