"""Trained models from Hugging Face, as ONNX files in the user's cache folder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

Inputs = dict[str, np.ndarray]

FOLDER = platformdirs.user_cache_path("dfexplore-benchmarks")


def _normal(name: str, *shape: int) -> Callable[[], Inputs]:
    return lambda: {name: np.random.default_rng(0).standard_normal(shape, "float32")}


def _tokens(*others: str) -> Callable[[], Inputs]:
    def inputs() -> Inputs:
        """128 tokens, of which the last 16 are padding."""
        arrays = {
            "input_ids": np.random.default_rng(0).integers(1000, 30000, (1, 128)),
            "attention_mask": (np.arange(128) < 112).astype("int64")[None],
            "token_type_ids": np.zeros((1, 128), "int64"),
        }
        return {name: arrays[name] for name in ("input_ids", *others)}

    return inputs


@dataclass(frozen=True)
class Model:
    """A model, with seeded inputs for batch 1."""

    repository: str
    inputs: Callable[[], Inputs]
    published: str | None = None
    """A repository that holds it as ONNX already."""
    part: str = ""
    """The submodule to take, if not the whole."""

    def module(self) -> Any:
        """The PyTorch module."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        whole = transformers.AutoModel.from_pretrained(self.repository).eval()
        whole.config.use_cache = False
        if self.published:
            whole.pooler = None  # the ONNX file has none
        return whole.get_submodule(self.part)

    def path(self) -> Path:
        """The ONNX file, which the first call downloads or exports."""
        path = FOLDER / f"{self.repository.rpartition('/')[2]}.onnx"
        if not path.exists():
            from dfexplore.storage.atomic import atomic_write

            data = self._fetch()
            FOLDER.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(data)
        return path

    def _fetch(self) -> bytes:
        from huggingface_hub import hf_hub_download

        from dfexplore.importers.torch_module import export

        if self.published:
            return Path(hf_hub_download(self.published, "onnx/model.onnx")).read_bytes()
        return export(self.module(), self.inputs())


MODELS = {
    "resnet50": Model("microsoft/resnet-50", _normal("pixel_values", 1, 3, 224, 224)),
    "minilm": Model(
        "sentence-transformers/all-MiniLM-L6-v2",
        _tokens("attention_mask", "token_type_ids"),
        published="Xenova/all-MiniLM-L6-v2",
    ),
}
"""The two that are timed."""

OTHER_MODELS = {
    "dinov2": Model("facebook/dinov2-small", _normal("pixel_values", 1, 3, 224, 224)),
    "distilgpt2": Model("distilbert/distilgpt2", _tokens("attention_mask")),
    "whisper": Model("openai/whisper-tiny", _normal("input_features", 1, 80, 3000), part="encoder"),
}
"""Of other families; these are only checked."""


def shapes_of(inputs: Inputs) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in inputs.items()}
