"""fp16 and int8 graphs. What they cost a trained model is in tests/demo."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from bevperc.backends.cpu_graph import rewrite_for_cpu
from bevperc.backends.pytorch import module_runner
from bevperc.bundle import StageEntry
from bevperc.export import int8
from bevperc.export.calibration import LEVELS, Histogram, Scale
from bevperc.export.onnx_graph import to_onnx
from bevperc.export.quantization import Quantizer
from bevperc.export.trials import keeping_some
from bevperc.frame import Frame
from bevperc.models import create_model
from bevperc.models.base import Stage
from bevperc.models.generated import generated_frames
from bevperc.models.layers.half import halve
from bevperc.models.weights import load_stages, random_weights
from bevperc.runtime.transfer import Transfer
from bevperc.steps import run_steps
from bevperc.tensors import TensorSpec
from bevperc.verification.headroom import LargestActivation
from tests.helpers import TINY_ALTERNATIVE, TINY_V2, fusion_config, sparse4d_config

CPU = torch.device("cpu")


@pytest.mark.parametrize("config", [sparse4d_config(TINY_V2), fusion_config(), fusion_config(TINY_ALTERNATIVE)])
def test_features_are_fp16_and_results_and_state_stay_fp32(config):
    model = create_model(config)
    inputs = Transfer(model.inputs, CPU)
    inputs.upload(model.feed_all(next(generated_frames(config, 1)), None))
    made = {}
    for precision in ("fp32", "fp16"):
        known = inputs.on_device.tensors | {name: state.spec.zeros() for name, state in model.state.items()}
        steps = {**model.preparations(), **load_stages(model, random_weights(model), precision)}
        made[precision] = run_steps({name: module_runner(step, CPU) for name, step in steps.items()}, known)
    halved = {name for name, tensor in made["fp16"].items() if tensor.dtype == torch.float16}
    assert halved in ({"features"}, {"image_features", "depth", "context", "camera_bev", "lidar_bev"})
    for name in (*halved, "scores"):
        assert (made["fp16"][name] - made["fp32"][name]).norm() < 0.01 * made["fp32"][name].norm()


class Network(Stage):
    inputs, outputs = ("x",), ("maps", "tokens")

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 32, 3, padding=1)
        self.wide, self.narrow = nn.Linear(32, 4096), nn.Linear(4096, 8)

    def forward(self, x):
        hidden = self.first(x).relu()
        maps = (self.second(hidden) + hidden).relu()
        return {"maps": maps, "tokens": self.narrow(nn.functional.gelu(self.wide(maps.flatten(2)[0].T)))}


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Network().eval().requires_grad_(False)


def test_products_are_really_rounded_and_the_largest_activation_foretells_it(network):
    network.first.weight *= 1e5
    x, largest = {"x": torch.randn(1, 32, 8, 8)}, LargestActivation()
    largest.watch("net", network)
    assert network.run(x)["maps"].isfinite().all()
    assert (largest.value > 65504, largest.place) == (True, "net.first")
    halve(network)
    assert not module_runner(network, CPU)({"x": x["x"].half()})["maps"].isfinite().all()


def run_graph(model, x, optimized=None):
    model = rewrite_for_cpu(onnx.load_from_string(model.SerializeToString()))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(optimized or ""), 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # As the backend does without VNNI.
    cpu = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, cpu, disabled_optimizers=["MatMulAddFusion"]
    )
    return session.run(None, {"x": x.numpy()})


def test_int8_goes_where_it_pays_and_runs_as_integers(network, tmp_path):
    expected = network(x := torch.randn(1, 32, 32, 32)).values()
    halve(network)
    model = to_onnx(network, {"x": TensorSpec("float16", tuple(x.shape))})
    quantizer = Quantizer(model)
    noisy, steps = (dict.fromkeys(quantizer.tensors(), Scale(0.03, noise)) for noise in (0.5, 0.01))
    assert (len(quantizer.layers(noisy)), len(quantizer.layers(steps))) == (0, 3)
    model = quantizer.quantized(steps, quantizer.layers(steps))
    onnx.checker.check_model(model, full_check=True)
    assert not any(onnx.numpy_helper.to_array(t).any() for t in model.graph.initializer if t.name.endswith("/zero"))
    producers = {node.output[0]: node.op_type for node in model.graph.node}
    residual = next(node for node in model.graph.node if node.op_type == "Add")
    assert [producers[name] for name in residual.input] == ["Conv", "DequantizeLinear"]  # As TensorRT fuses it.
    for ours, theirs in zip(run_graph(model, x, tmp_path / "a.onnx"), expected, strict=True):
        assert 1e-3 < np.linalg.norm(ours - theirs.numpy()) / theirs.norm() < 0.05
    kinds = [node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node]
    assert [kinds.count(kind) for kind in ("QLinearConv", "QLinearAdd", "QGemm", "Relu", "Erf")] == [2, 1, 1, 0, 0]


def test_a_layer_whose_error_the_later_ones_magnify_stays_fp16(monkeypatch):
    class Magnifying(Stage):
        inputs, outputs, per_camera = ("x",), ("y",), True

        def __init__(self):
            super().__init__()
            self.first, self.second = (nn.Conv2d(32, 32, 3, padding=1, bias=False) for _ in range(2))
            nn.init.dirac_(self.first.weight)

        def forward(self, x):
            return {"y": self.second(self.first(x) - 0.99 * x)}

    halve(stage := Magnifying().requires_grad_(False))
    graph = to_onnx(stage, specs := {"x": TensorSpec("float16", (1, 32, 8, 8))})
    first, second = (node for node in graph.graph.node if node.op_type == "Conv")
    steps = {
        name: Scale(size, 0.01)
        for node, size in ((first, 0.03), (second, 3e-4))
        for name in (node.input[0], node.output[0])
    }
    entry = StageEntry(name="stage", per_camera=True, inputs=specs, outputs={})
    monkeypatch.setattr(int8, "GROUP", 1)
    sample = {"x": torch.randn(1, 32, 8, 8, generator=torch.Generator().manual_seed(0))}
    assert int8._keeping_features(entry, Quantizer(graph), steps, [*first.output, *second.output], sample) == [
        *second.output
    ]


@given(scale=st.floats(1e-3, 1e3), tail=st.sampled_from([2.5, 5, 100]), seed=st.integers(0, 99))
def test_the_calibrated_step_is_nearly_the_best_and_knows_its_noise(scale, tail, seed):
    values = (scale * np.random.default_rng(seed).standard_t(tail, 5000)).astype(np.float32)

    def noise(step):
        return np.linalg.norm(np.rint(values / step).clip(-LEVELS, LEVELS) * step - values) / np.linalg.norm(values)

    (histogram := Histogram()).add(torch.from_numpy(values))
    step = histogram.best_scale()
    assert noise(step.size) < 1.2 * min(noise(np.abs(values).max() / LEVELS * share) for share in np.arange(1, 21) / 20)
    assert step.noise == pytest.approx(noise(step.size), rel=0.25)


@pytest.mark.parametrize(("count", "kept_ids"), [(3, [0, 1, 2]), (8, [0, 1, 4, 5]), (21, [0, 1, 16, 17])])
def test_the_trial_frames_are_copies_from_all_over_the_source(count, kept_ids):
    frame, kept = Frame(0, np.eye(4)), []

    def reusing_one_frame():
        for frame.id in range(count):
            yield frame

    assert sum(1 for _ in keeping_some(reusing_one_frame(), kept, 4)) == count
    assert [copy.id for copy in kept] == kept_ids
