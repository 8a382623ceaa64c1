"""On a CPU, one camera at a time is as fast as all at once, in a fraction of the memory."""

from collections.abc import Iterable

from torch import Tensor

from bevperc.tensors import Runner, Tensors


def camera_by_camera(run_one: Runner, inputs: Iterable[str]) -> Runner:
    names = list(inputs)
    outputs: dict[str, Tensor] = {}

    def run(tensors: Tensors) -> Tensors:
        cameras = len(tensors[names[0]])
        for camera in range(cameras):
            for name, output in run_one({name: tensors[name][camera : camera + 1] for name in names}).items():
                if name not in outputs:
                    outputs[name] = output.new_empty(cameras, *output.shape[1:])
                outputs[name][camera] = output[0]
        return outputs

    return run
