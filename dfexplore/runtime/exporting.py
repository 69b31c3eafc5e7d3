"""Writes a workload out as files that need no dfexplore."""

from __future__ import annotations

import inspect
import json
from os import PathLike
from pathlib import Path

from dfexplore import devices, pocl
from dfexplore.codegen.kernel import Code
from dfexplore.errors import Error
from dfexplore.runtime.inputs import seeded_inputs
from dfexplore.runtime.manifest import manifest_of


def export(code: Code, folder: str | PathLike[str]) -> Path:
    """Writes a .cl file per kernel, manifest.json, the constants, sample inputs and run.py.

    The folder must be new or empty, so that nothing of yours is overwritten. It needs no device.
    """
    code.plan.workload.require_trust()
    folder = Path(folder).expanduser()
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise Error(f"{folder} is there already and is not an empty folder; choose another.")
        folder.mkdir(parents=True, exist_ok=True)
        _write(code, folder)
    except OSError as error:
        raise Error(f"Cannot export to {folder}: {error.strerror or error}.") from None
    return folder


def _write(code: Code, folder: Path) -> None:
    devices.available()  # sets the drivers up before the script's import of pyopencl
    from dfexplore.runtime import exported_script

    manifest, constants = manifest_of(code)
    used = (slot for launch in manifest.launches for slot in launch.arguments)
    slots = dict.fromkeys([*manifest.inputs, *manifest.outputs, *used])
    keys = {slot: f"{slot.role}_{n}" for n, slot in enumerate(slots)}
    launches = []
    for launch, kernel in zip(manifest.launches, code.kernels, strict=True):
        name = f"{launch.index:03}_{kernel.name[:60]}.cl"
        (folder / name).write_text(kernel.source, "utf-8", "replace")
        launches.append(
            {
                "file": name,
                "operators": kernel.group.operators,
                "options": launch.options,
                **launch.window._asdict(),
                "arguments": [keys[slot] for slot in launch.arguments],
                "status": next((keys[s] for s in launch.arguments if s.role == "status"), None),
            }
        )
    description = {
        "target": code.target.name,
        "writer": code.writer,
        "inputs": {slot.name: keys[slot] for slot in manifest.inputs},
        "outputs": {slot.name: keys[slot] for slot in manifest.outputs},
        "buffers": {
            k: {"name": s.name, "shape": s.shape, "dtype": s.dtype} for s, k in keys.items()
        },
        "launches": launches,
    }
    packed = {keys[slot]: prepare().reshape(slot.shape) for slot, prepare in constants.items()}
    exported_script.save_arrays(folder / "constants.npz", packed)
    exported_script.save_arrays(folder / "inputs.npz", seeded_inputs(code.plan.workload))
    script = inspect.getsource(exported_script).replace("  # noqa: F401", "")
    own_copy = f"\n{inspect.getsource(pocl.name_the_cpu)}\n"
    script = script.replace("from dfexplore.pocl import name_the_cpu\n", own_copy)
    (folder / "run.py").write_text(script, "utf-8")
    (folder / "manifest.json").write_text(json.dumps(description, indent=1), "utf-8")
