"""What the backends that read the ONNX files have in common."""

from abc import abstractmethod
from functools import partial

import onnx

from bevperc.backends.base import Backend
from bevperc.backends.cutting import Part, chain, cut
from bevperc.bundle import FORMAT_VERSION, Bundle, StageEntry
from bevperc.errors import BundleError
from bevperc.models import create_model
from bevperc.tensors import Runner, TensorSpec


class GraphBackend(Backend):
    def load(self, bundle: Bundle) -> dict[str, Runner]:
        return {stage.name: self.load_stage(stage, read_graph(bundle, stage)) for stage in bundle.manifest.stages}

    def load_stage(self, stage: StageEntry, graph: onnx.ModelProto) -> Runner:
        return chain(self.parts(graph), list(stage.outputs), partial(self.load_piece, stage), self.device)

    def parts(self, graph: onnx.ModelProto) -> list[Part]:
        return cut(graph)

    @abstractmethod
    def load_piece(self, stage: StageEntry, piece: onnx.ModelProto) -> Runner: ...


def read_graph(bundle: Bundle, stage: StageEntry) -> onnx.ModelProto:
    model = onnx.load_from_string(bundle.read(stage.file))
    found = TensorSpec.of_onnx(model.graph.input), TensorSpec.of_onnx(model.graph.output)
    if found != (stage.inputs, stage.outputs):
        raise BundleError(f"{bundle.folder / stage.file} is not the graph that the manifest lists. Export again.")
    if (version := bundle.manifest.format_version) < FORMAT_VERSION:
        create_model(bundle.manifest.config).upgrade_graph(stage.name, model, version)
    return model
