"""One thing to time: its ONNX file, its inputs and the expected outputs, all on disk."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import onnxruntime_session
from benchmarks.models import MODELS, Inputs


@dataclass(frozen=True)
class Case:
    """A workload at one size, or a model. It is small, so that it can go to each system."""

    name: str
    size: tuple[int, ...] = ()
    variation: str = ""
    """How a random size was drawn; empty for the listed one."""
    dtype: str = "float32"

    @property
    def label(self) -> str:
        size = "x".join(map(str, self.size))
        return " ".join(filter(None, (self.name, size, self.variation and f"({self.variation})")))

    def module(self) -> Any:
        """The PyTorch module, with the same weights in every process."""
        import torch

        from benchmarks.workloads import WORKLOADS

        if self.name in MODELS:
            return MODELS[self.name].module()
        return WORKLOADS[self.name].module_for(self.size).to(getattr(torch, self.dtype))


@dataclass(frozen=True)
class Files:
    """Where a case's data lies."""

    model: Path
    inputs: dict[str, Path]
    expected: list[Path]

    def arrays(self) -> Inputs:
        return {name: np.load(path) for name, path in self.inputs.items()}


def write(case: Case, folder: Path, torch_device: str) -> Files:
    """Exports a case. A workload's truth is PyTorch's in float32; a model's, ONNX Runtime's."""
    if case.name in MODELS:
        model, inputs = MODELS[case.name].path(), MODELS[case.name].inputs()
        expected = onnxruntime_session(model).run(None, inputs)
    else:
        model = folder / "model.onnx"
        inputs, expected = _export(case, model, torch_device)
    paths = dict(zip(inputs, _save(folder, "input", inputs.values()), strict=True))
    return Files(model, paths, _save(folder, "expected", expected))


def _export(case: Case, path: Path, device: str) -> tuple[Inputs, list[np.ndarray]]:
    import torch

    from benchmarks.workloads import example_inputs, forbid_tf32
    from dfexplore.importers.torch_module import export

    forbid_tf32()
    module = case.module().to(device)
    inputs = example_inputs(module, device, getattr(torch, case.dtype))
    path.write_bytes(export(module, inputs))
    with torch.no_grad():
        expected = module.float()(*(x.float() for x in inputs.values())).cpu().numpy()
    arrays = {name: x.cpu().numpy() for name, x in inputs.items()}
    del inputs
    torch.cuda.empty_cache()
    return arrays, [expected]


def _save(folder: Path, stem: str, arrays: Iterable[np.ndarray]) -> list[Path]:
    paths = []
    for index, array in enumerate(arrays):
        paths.append(folder / f"{stem}{index}.npy")
        np.save(paths[-1], array)
    return paths
