"""PyTorch modules, imported and compared with PyTorch itself."""

import numpy as np
import pytest
import torch
from torch import nn

import dfexplore as dfx


def assert_matches(result, expected):
    np.testing.assert_allclose(result, expected.detach().numpy(), rtol=1e-4, atol=1e-5)


def test_a_module_in_training_mode_is_imported_for_inference_and_left_as_it_was():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Dropout(), nn.SiLU())
    x = torch.randn(2, 3, 7, 6)
    module(x)
    module[3].eval()
    sketch = dfx.from_torch(module, x)
    assert [part.training for part in module.modules()] == [True, True, True, True, False]
    result = sketch.fuse().compile().run({"input": x.numpy()})["output"]
    assert_matches(result, module.eval()(x))


def test_a_transformer_layer_with_a_padding_mask():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True).eval()
    inputs = {"src": torch.randn(2, 5, 16), "src_key_padding_mask": torch.eye(2, 5) > 0}
    program = dfx.from_torch(layer, inputs).fuse().compile()
    assert_matches(
        program.run({n: x.numpy() for n, x in inputs.items()})["output"], layer(**inputs)
    )


def test_names_follow_the_arguments_the_results_and_the_weights():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 3)

        def forward(self, x, factor=1, *, shifts):
            y = self.linear(x) * factor + shifts[0]
            return {"y": y, "parts": (y.relu(), y - shifts[1])}

    arguments = {"x": torch.ones(2, 4), "factor": 3, "shifts": [np.ones(3), torch.ones(3)]}
    sketch = dfx.from_torch(Scaled(), arguments)
    assert list(sketch.inputs) == ["x", "shifts_0", "shifts_1"]
    assert list(sketch.outputs) == ["y", "parts_0", "parts_1"]
    assert list(sketch.constants) == ["linear.weight", "linear.bias"]


def test_a_forward_hook_runs_once():
    module, x = nn.ReLU(), torch.randn(5)
    module.register_forward_hook(lambda _, inputs, y: y + 1)
    sketch = dfx.from_torch(module, (x,), output_names=["y"])
    assert_matches(sketch.reference({"input": x.numpy()})["y"], x.relu() + 1)


@pytest.mark.parametrize(
    ("module", "examples", "cause"),
    [
        (torch.relu, torch.ones(2), "takes a plain torch.nn.Module"),
        (nn.Linear(4, 2), torch.ones(3), "cannot export Linear"),
        (nn.Linear(4, 2), {"x": torch.ones(4)}, "'input'"),
        (nn.ConvTranspose2d(1, 1, 2), torch.ones(1, 1, 2, 2), "ConvTranspose"),
    ],
)
def test_mistakes(module, examples, cause):
    with pytest.raises(dfx.Error, match=cause):
        dfx.from_torch(module, examples)
