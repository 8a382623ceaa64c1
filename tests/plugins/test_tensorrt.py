"""The plugin on NVIDIA's real bindings. No builder is involved, so the tests make TensorRT's calls themselves."""

import gc
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bevperc_plugins import DOMAIN, OPERATORS, deformable_aggregate
from bevperc_plugins.tensorrt import make_creator, register
from tests.doubles.tensorrt import describe
from tests.helpers import needs_gpu, run_program
from tests.plugins.samples import SAMPLES, TOLERANCE, aggregation_inputs

# For each of these, TensorRT's python/src/infer/pyPlugin.cpp raises "no implementation provided".
WITHOUT_A_DEFAULT = {
    *("clone", "attach_to_context", "get_fields_to_serialize", "get_output_data_types", "get_output_shapes"),
    *("supports_format_combination", "configure_plugin", "on_shape_change", "set_tactic", "enqueue"),
}


@pytest.fixture(scope="module")
def lean():
    return pytest.importorskip("tensorrt_lean")


@pytest.fixture(scope="module")
def rtx():
    return pytest.importorskip("tensorrt_rtx")


@pytest.fixture
def creator(lean, device):
    register(lean, device.type)
    gc.collect()
    return lean.get_plugin_registry().get_creator(deformable_aggregate.name, "1", DOMAIN)


def create(trt, creator, attributes, phase="BUILD"):
    arrays = {name: np.array([value], np.int32) for name, value in attributes.items()}
    fields = [trt.PluginField(name, array, trt.PluginFieldType.INT32) for name, array in arrays.items()]
    return creator.create_plugin("node", trt.PluginFieldCollection(fields), getattr(trt.TensorRTPhase, phase))


def enqueue(trt, plugin, inputs, output, stream):
    pointers = [tensor.data_ptr() for tensor in inputs], [output.data_ptr()]
    plugin.enqueue(describe(trt, inputs), describe(trt, [output]), *pointers, 0, stream)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_enqueue_after_a_round_trip_through_serialization(lean, device, operator, dtype):
    register(lean, device.type)
    creator = lean.get_plugin_registry().get_creator(operator.name, "1", DOMAIN)
    inputs, attributes = SAMPLES[operator](dtype)
    expected = operator.reference(*inputs, **attributes)
    built = create(lean, creator, attributes).clone()
    gc.collect()
    plugin = creator.create_plugin("node", built.get_fields_to_serialize(), lean.TensorRTPhase.RUNTIME)
    output = torch.full(expected.shape, torch.nan, dtype=dtype, device=device)
    enqueue(lean, plugin.attach_to_context(None), [tensor.to(device) for tensor in inputs], output, stream=0)
    torch.testing.assert_close(output.cpu(), expected, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


@needs_gpu
def test_enqueue_is_recorded_on_the_stream_it_is_given(lean, creator, device):
    inputs, attributes = aggregation_inputs()
    expected = deformable_aggregate.reference(*inputs, **attributes).to(device)
    inputs, output = [tensor.to(device) for tensor in inputs], expected.new_empty(expected.shape)
    plugin, stream, graph = create(lean, creator, attributes, "RUNTIME"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    enqueue(lean, plugin, inputs, output, 0)
    with torch.cuda.graph(graph, stream=stream), torch.cuda.stream(torch.cuda.Stream()):
        enqueue(lean, plugin, inputs, output, stream.cuda_stream)
    output.fill_(torch.nan)
    graph.replay()
    torch.testing.assert_close(output, expected, atol=1e-5, rtol=1e-5)


def test_every_method_is_one_that_tensorrt_calls_and_none_is_missing(lean, creator):
    plugin = create(lean, creator, {"height": 1, "width": 1})
    for ours in (type(plugin), type(creator)):
        theirs = {name for base in ours.__bases__ for name in dir(base)}
        assert {name for name in vars(ours) if not name.startswith("_")} <= theirs
    assert set(vars(type(plugin))) >= WITHOUT_A_DEFAULT
    assert (plugin.plugin_name, plugin.plugin_version, plugin.plugin_namespace) == (creator.name, "1", DOMAIN)
    assert [field.name for field in creator.field_names] == ["height", "width"]


def test_output_shape_only_picks_dimensions(lean, creator, monkeypatch):
    plugin = create(lean, creator, {"height": 1, "width": 1})
    monkeypatch.setattr(lean, "DimsExprs", list)  # Real dimension expressions need a builder.
    shapes = [["cameras", "pixels", "channels"], ["instances", "points", "3"], [], [], []]
    assert plugin.get_output_shapes(shapes, [], None) == [["instances", "channels"]]


def test_formats(rtx):
    plugin = create(rtx, make_creator(rtx, deformable_aggregate, "cpu"), {"height": 1, "width": 1})
    descs = describe(rtx, [*aggregation_inputs(torch.float16)[0], torch.empty(1, dtype=torch.float16)])
    for desc in descs:
        desc.format = rtx.TensorFormat.LINEAR

    def supported():
        tensors = [SimpleNamespace(desc=desc) for desc in descs]
        return [plugin.supports_format_combination(position, tensors, 5) for position in range(6)]

    assert plugin.get_output_data_types([desc.type for desc in descs[:5]]) == [rtx.float16]
    assert all(supported())
    descs[0].format, descs[5].type = rtx.TensorFormat.CHW2, rtx.float32
    assert supported() == [False, True, True, True, True, False]


@pytest.mark.parametrize("flags", [[], ["--no-bodies"]])
def test_parser_routes_each_node_to_our_creator(rtx, v3_bundle, fusion_bundle, flags):
    files = v3_bundle / "decoder.onnx", fusion_bundle / "bev_pool.onnx", fusion_bundle / "lidar_encoder.onnx"
    asked = [json.loads(run_program("parse_with_rtx", file, *flags))[0] for file in files]
    assert asked == [["DeformableAggregation", {"height": 16, "width": 40}], ["BevPool", {}], ["SparseConv", {}]]
