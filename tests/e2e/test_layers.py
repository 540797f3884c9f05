"""The rule of docs/architecture.md: includes run downwards, and only to public headers."""

import re

from harness import ROOT

LAYERS = ["base", "batch", "tasks", "run", "node", "schedule", "transport", "worker", "farm"]
PUBLIC = ROOT / "include/gpufarm"
MODULES = [path.parent for top in ("runtime", "worker") for path in ROOT.glob(f"{top}/*/module.am")]


def layer_of(folder):
    """A module is in the layer of the headers that it implements. A program has none."""
    if folder.parent == PUBLIC:
        return LAYERS.index(folder.name)
    listed = re.findall(r"include/gpufarm/(\w+)/", (folder / "module.am").read_text())
    return max(map(LAYERS.index, listed or LAYERS))


def includes():
    for folder in [*PUBLIC.iterdir(), *MODULES]:
        for source in folder.rglob("*.[ch]"):
            for header in re.findall(r'^#include "(.*)"', source.read_text(), re.MULTILINE):
                yield folder, source, header


def test_no_include_runs_upwards():
    public = [include for include in includes() if include[2].startswith("gpufarm/")]
    assert public
    assert not [
        f"{source} includes {header}"
        for folder, source, header in public
        if LAYERS.index(header.split("/")[1]) > layer_of(folder)
    ]


def test_no_module_includes_anothers_private_header():
    assert not [
        f"{source} includes {header}"
        for folder, source, header in includes()
        if not (source.parent / header).resolve().is_relative_to(folder)
    ]
