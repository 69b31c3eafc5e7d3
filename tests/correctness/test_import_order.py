"""Imports follow the pipeline, and the engine stands without the interface's packages."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import dfexplore

ROOT = Path(dfexplore.__file__).parent
STAGES = [
    "errors dtypes limits display devices targets pocl",
    "formula",
    "sketch",
    "ops",
    "custom gallery importers",
    "components",
    "fusion",
    "codegen",
    "storage",
    "runtime",
    "views",
    "widgets",
    "course cli __main__",
]
RANK = {name: rank for rank, stage in enumerate(STAGES) for name in stage.split()}
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.rglob("*.py"))
    if path != ROOT / "__init__.py"
}
INTERFACE = "IPython anywidget graphviz ipywidgets matplotlib pygments pygraphviz traitlets torch"


def imported(node):
    """The modules that loading this code imports: none in functions or for type checkers."""
    match node:
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        case ast.FunctionDef() | ast.If(test=ast.Name(id="TYPE_CHECKING")):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from imported(child)


def rank(module):
    return RANK[module.split(".")[1]]


def test_imports_go_one_way():
    backward = [
        f"{module} imports {name}"
        for module, path in MODULES.items()
        for name in imported(ast.parse(path.read_text()))
        if name.startswith("dfexplore.") and RANK.get(name.split(".")[1], 0) > rank(module)
    ]
    assert not backward


def run_without(packages, code):
    block = f"import sys; sys.modules.update(dict.fromkeys({packages.split()}))"
    result = subprocess.run(
        [sys.executable, "-c", f"{block}\n{code}"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_the_engine_imports_without_the_interface():
    engine = [m for m in MODULES if rank(m) < RANK["views"] and ".importers" not in m]
    run_without(f"{INTERFACE} onnx", "\n".join(f"import {module}" for module in engine))


@pytest.mark.parametrize("writer", ["tile", "template"])
def test_kernel_text_needs_no_opencl(writer):
    code = f"""from dfexplore import gallery
assert "__kernel" in gallery.conv_add_clamp().fuse().generate({writer!r}).kernels[0].source"""
    run_without(f"{INTERFACE} onnx pyopencl", code)
