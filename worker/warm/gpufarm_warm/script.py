"""Reads a task's program for anything that it does before its imports and that they would notice.

The statements are followed in the order in which they would run: into the user's own modules when
they are imported, and into a function or class when its name is first used.
"""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder

from . import Cold, files

SETS_ENVIRON = "sets os.environ"
CALLS = {
    **dict.fromkeys(["putenv", "unsetenv", "load_dotenv"], SETS_ENVIRON),
    **dict.fromkeys(["addsitedir", "setup_root"], "changes sys.path"),
    **dict.fromkeys(["chdir", "fchdir"], "changes directory"),
    **dict.fromkeys(["sched_setaffinity", "cpu_affinity"], "changes its CPUs"),
    **dict.fromkeys(["CDLL", "LoadLibrary", "setdlopenflags"], "loads a library"),
    **dict.fromkeys(["patch_all", "monkey_patch"], "patches the standard library"),
    **dict.fromkeys(["exec", "run_path"], "runs other code"),
}
DYNAMIC_IMPORTS = {"import_module", "__import__", "exec", "run_path", "run_module"}
SYS_STATE = {"path", "modules", "meta_path", "path_hooks"}
READING_METHODS = {"get", "copy", "items", "keys", "values", "index", "count"}
READING_CALLS = {"dict", "list", "sorted", "len", "print", "repr", "str"}
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
BRANCHES = (ast.If, ast.For, ast.While, ast.ExceptHandler, *DEFINITIONS)


@dataclass(frozen=True)
class Target:
    """What the interpreter is asked to run."""

    is_module: bool
    name: str

    def folder(self) -> str:
        return os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(self.name))


@dataclass
class Preloaded:
    """What the reading needs to know about the server's imports."""

    names: list[str]
    packages: set[str]  # every top-level one that came with them, the standard library apart
    variables: set[str]  # that they read
    calls: dict[str, str]  # more for CALLS


@dataclass(frozen=True)
class _Place:
    path: str
    package: str
    certain: bool  # to be run, as far as one can tell


def _specs(name: str) -> Iterator[ModuleSpec]:
    """The packages above a module and then the module, as far as they exist. Imports nothing."""
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return
    while spec:
        yield spec
        if not rest or not spec.submodule_search_locations:
            return
        # A namespace package's spec would look for its parent in sys.modules.
        part = rest.pop(0)
        parent, spec = spec, PathFinder.find_spec(part, list(spec.submodule_search_locations))
        if spec:
            folders = spec.submodule_search_locations
            spec.submodule_search_locations = folders and list(folders)
            spec.name = f"{parent.name}.{part}"


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _only_reads(parent: ast.AST) -> bool:
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.ctx, ast.Load)
    if isinstance(parent, ast.Attribute):
        return parent.attr in READING_METHODS
    if isinstance(parent, ast.Call):
        return _last_name(parent.func) in READING_CALLS
    return isinstance(parent, (ast.Compare, ast.For, ast.comprehension, ast.FormattedValue))


class Reading:
    """The verdict on one program. It holds for as long as 'versions' shows no change."""

    def __init__(self, target: Target, preloaded: Preloaded) -> None:
        self.objection: str | None = None
        self.imported: list[str] = []  # the preloaded names that it imports, in order
        self.may_import = False  # any of them, if only through another package
        self._preloaded = preloaded
        self._pending = set(preloaded.names)
        self._done: set[str] = set()
        self._change: str | None = None
        self._late_change: str | None = None  # of a variable that the preload may have read
        self._paths: set[str] = set()
        self._sys_names = {"sys"}
        self._uncalled: dict[str, list[tuple[ast.AST, _Place]]] = {}
        try:
            self._read_target(target)
            self._check_unseen_imports()
        except Cold as cold:
            self.objection = str(cold)
        except RecursionError:
            self.objection = "its program is nested too deeply to be checked"
        self._uncalled.clear()
        self.versions = files.Versions(self._paths)

    def _read_target(self, target: Target) -> None:
        if not target.is_module:
            self._read_file(_Place(target.name, "", True))
            return
        specs = list(_specs(f"{target.name}.__main__"))
        if not specs or specs[-1].name not in (target.name, f"{target.name}.__main__"):
            raise Cold(f"the module {target.name} cannot be found")
        if specs[-1].name in sys.modules:
            raise Cold(f"the module {target.name} is itself preloaded")
        for spec in specs:
            self._import_spec(spec, True, follow=True)

    def _check_unseen_imports(self) -> None:
        """A package may import the remaining modules at any time, as torch.optim does."""
        if self._pending and self.may_import and self._late_change:
            raise Cold(f"{self._late_change}, and may import {min(self._pending)} after that")

    def _parse(self, path: str) -> ast.Module:
        self._paths.add(path)
        try:
            if not os.path.isfile(path):
                raise FileNotFoundError
            with open(path, "rb") as file, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(file.read())
        except (OSError, SyntaxError, ValueError):
            raise Cold(f"{files.shown(path)} cannot be read as Python source") from None

    def _read_file(self, place: _Place) -> None:
        if place.path not in self._paths:
            self._visit_children(self._parse(place.path), place)

    def _visit_children(self, parent: ast.AST, place: _Place) -> None:
        if isinstance(parent, BRANCHES):
            place = _Place(place.path, place.package, False)
        for node in ast.iter_child_nodes(parent):
            if not self._pending:
                return
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self._visit_import(node, place)
            elif isinstance(node, DEFINITIONS) and not node.decorator_list:
                name = parent.name if isinstance(parent, ast.ClassDef) else node.name
                self._uncalled.setdefault(name, []).append((node, place))
            else:
                self._visit_children(node, place)
                if isinstance(node, (ast.Name, ast.Attribute)):
                    self._visit_name(node, parent, place)

    def _visit_name(self, node: ast.Name | ast.Attribute, parent: ast.AST, place: _Place) -> None:
        name = _last_name(node)
        in_sys = isinstance(node, ast.Attribute) and _last_name(node.value) in self._sys_names
        if name in ("environ", "environb") and not _only_reads(parent):
            variable = parent.slice if isinstance(parent, ast.Subscript) else None
            self._note(SETS_ENVIRON, node, place, getattr(variable, "value", None))
        elif in_sys and name in SYS_STATE and not _only_reads(parent):
            self._note(f"changes sys.{name}", node, place)
        elif in_sys and not isinstance(node.ctx, ast.Load):
            self._note(f"sets sys.{name}", node, place)
        elif change := CALLS.get(name) or self._preloaded.calls.get(name):
            self._note(change, node, place)
        if name in DYNAMIC_IMPORTS:
            self._reach("a module")
        self._call(name)

    def _call(self, name: str) -> None:
        for definition, place in self._uncalled.pop(name, []):
            self._visit_children(definition, place)

    def _note(
        self, change: str, node: ast.expr | ast.stmt, place: _Place, variable: object = None
    ) -> None:
        text = f"{files.shown(place.path)}:{node.lineno} {change}"
        self._change = self._change or text
        if change == SETS_ENVIRON and (not isinstance(variable, str) or self._was_read(variable)):
            self._late_change = self._late_change or text

    def _was_read(self, variable: str) -> bool:
        prefix = variable.partition("_")[0] + "_"
        return not self._preloaded.variables.isdisjoint([variable, prefix])

    def _reach(self, name: str) -> None:
        """The program imports what is preloaded, or something that might do so."""
        self.may_import = True
        if self._change:
            raise Cold(f"{self._change} before {name} is imported")

    def _visit_import(self, node: ast.Import | ast.ImportFrom, place: _Place) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if alias.name == "sys":
                    self._sys_names.add(alias.asname or "sys")
                self._import(alias.name, place.certain)
            return
        above = place.package.rsplit(".", node.level - 1)[0] if node.level else ""
        module = ".".join(filter(None, [above, node.module]))
        for alias in node.names:
            self._import(f"{module}.{alias.name}", place.certain)
            if module == "sys" and alias.name in SYS_STATE:
                self._note(f"changes sys.{alias.name}", node, place)
            elif alias.asname and (alias.name == "environ" or alias.name in CALLS):
                self._note(CALLS.get(alias.name, SETS_ENVIRON), node, place)
            elif alias.asname:
                self._call(alias.name)

    def _import(self, name: str, certain: bool) -> None:
        specs = list(_specs(name))
        if not specs:
            self._reach(name.partition(".")[0])
        for spec in specs:
            self._import_spec(spec, certain)
        if name in self._pending:  # not a module, but something that one loads on demand
            self._import_loaded(name, certain)

    def _import_spec(self, spec: ModuleSpec, certain: bool, follow: bool = False) -> None:
        name, path = spec.name, spec.origin or ""
        if name in self._done:
            return
        if name in sys.modules:
            self._import_loaded(name, certain)
        elif path.endswith(".py") and (follow or files.is_own(path)):
            self._read_file(_Place(path, spec.parent or "", certain))
        elif not files.is_standard(path):
            self._skim(path)
            self._reach(name)

    def _import_loaded(self, name: str, certain: bool) -> None:
        top = name.partition(".")[0]
        if name in self._pending or (top in self._preloaded.packages and top not in self._done):
            self._reach(name)
        if name in self._pending and name not in self.imported:
            self.imported.append(name)
        if certain:
            self._done.add(name)
            self._pending.discard(name)

    def _skim(self, path: str) -> None:
        """An installed package is only searched for setting a variable that the preload read."""
        if not path.endswith(".py") or path in self._paths:
            return
        for statement in self._parse(path).body:
            if isinstance(statement, (ast.ClassDef, *DEFINITIONS)):
                continue
            for node in ast.walk(statement):
                if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
                    mapping, key = node.value, node.slice
                elif isinstance(node, ast.Call) and _last_name(node.func) == "setdefault":
                    mapping, key = getattr(node.func, "value", node), [*node.args, node][0]
                else:
                    continue
                variable = getattr(key, "value", None)
                if _last_name(mapping) == "environ" and self._was_read(str(variable)):
                    self._change = self._change or f"{path} sets {variable}"
