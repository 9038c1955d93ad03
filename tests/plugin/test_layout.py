import ast
import re
from pathlib import Path

from shapefinder import plugin

PLUGIN_DIRECTORY = Path(plugin.__file__).parent
LAYERS_BOTTOM_UP = [
    "colours",
    "precompilation",
    "layers",
    "session",
    "canvas",
    "context",
    "widgets",
    "workbench",
    "opening",
]
SESSION_PARTS = {"session", "status", "task", "navigation", "selection", "history", "active_model"}


def get_rank(name):
    return LAYERS_BOTTOM_UP.index(name) if name in LAYERS_BOTTOM_UP else len(LAYERS_BOTTOM_UP)


def test_modules_import_only_from_lower_layers():
    imports = {
        (path.relative_to(PLUGIN_DIRECTORY).parts[0].removesuffix(".py"), imported)
        for path in PLUGIN_DIRECTORY.rglob("*.py")
        for imported in re.findall(r"from shapefinder\.plugin\.(\w+)", path.read_text("utf-8"))
    }
    assert ("widgets", "session") in imports
    assert [(name, imported) for name, imported in imports if get_rank(imported) > get_rank(name)] == []


def test_session_fields_are_assigned_only_by_their_owner():
    # `layers.selection.active` is napari's.
    targets = [
        ast.unparse(node)
        for path in PLUGIN_DIRECTORY.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr != "active"
    ]
    assert "self._min_score" in targets
    assert [target for target in targets if target.split(".")[-2].lstrip("_") in SESSION_PARTS] == []
