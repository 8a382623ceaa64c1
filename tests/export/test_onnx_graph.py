import numpy as np
import onnx
import onnxruntime
import torch

from bevperc.backends import select_backend
from bevperc.bundle import Bundle
from bevperc.export.onnx_graph import to_onnx
from bevperc.models import create_model
from bevperc.models.base import Stage
from bevperc.tensors import TensorSpec
from bevperc.verification.stages import verify
from bevperc_plugins import deformable_aggregate, is_custom
from tests.helpers import ROOT, frames_for, run_program
from tests.plugins.samples import aggregation_inputs


def stock_divergence(folder, scratch):
    """Verifies each ONNX file as stock ONNX Runtime runs it, in a process without bevperc."""
    bundle = Bundle(folder)

    def stock(stage):
        def run(tensors):
            np.savez(scratch / "in.npz", **{name: tensor.numpy() for name, tensor in tensors.items()})
            run_program("run_stock_onnxruntime", folder / stage.file, scratch / "in.npz", scratch / "out.npz")
            return {name: torch.from_numpy(array) for name, array in np.load(scratch / "out.npz").items()}

        return run

    steps = {name: step.run for name, step in create_model(bundle.manifest.config).preparations().items()}
    steps |= {stage.name: stock(stage) for stage in bundle.manifest.stages}
    return verify(
        bundle, select_backend("torch", "cpu"), steps, frames_for(folder, 2 if bundle.manifest.state else 1)
    ).divergence()


def test_stock_onnxruntime_runs_each_file(bundle, tmp_path):
    assert stock_divergence(bundle, tmp_path) is None


def test_files_are_valid_and_hold_no_paths(bundle):
    custom_nodes = {}
    for file in bundle.glob("*.onnx"):
        model = onnx.load(file)
        onnx.checker.check_model(model, full_check=True)
        assert str(ROOT).encode() not in file.read_bytes()
        assert "GridSample" not in {node.op_type for node in model.graph.node}
        custom_nodes[file.stem] = sum(is_custom(node.domain) for node in model.graph.node)
    if "decoder" in custom_nodes:
        assert custom_nodes == {"image_encoder": 0, "decoder": Bundle(bundle).manifest.config.layers}
    else:
        assert custom_nodes == {
            "image_encoder": 0,
            "depth_net": 0,
            "bev_pool": 1,
            "lidar_encoder": 21,
            "fuser_heads": 0,
        }


def test_nodes_of_different_shapes_get_their_own_bodies():
    tensors, attributes = aggregation_inputs()

    class TwoSizes(Stage):
        inputs, outputs = tuple("abcde"), ("all", "some")

        def forward(self, a, b, c, d, e):
            return {k: deformable_aggregate(a, b[:n], c, d[:n], e, **attributes) for k, n in (("all", 5), ("some", 2))}

    named = dict(zip("abcde", tensors, strict=True))
    model = to_onnx(TwoSizes(), {name: TensorSpec.of(tensor) for name, tensor in named.items()})
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    actual = session.run(None, {name: tensor.numpy() for name, tensor in named.items()})
    np.testing.assert_allclose(np.concatenate(actual), torch.cat(list(TwoSizes()(*tensors).values())), atol=1e-5)
