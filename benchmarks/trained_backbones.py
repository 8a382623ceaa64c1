"""The error of fp16 and int8 image features, with backbones that were really trained. Prints a table.

It reads the `model.safetensors` of timm/resnet50.a1_in1k and timm/swin_tiny_patch4_window7_224.ms_in1k, from Hugging
Face. The necks and heads keep random weights, so int8 is chosen by features alone. It calibrates on one nuScenes
dataroot and measures on another.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from bevperc.backends import select_backend
from bevperc.bundle import Bundle
from bevperc.datasets import NuScenes
from bevperc.export import export
from bevperc.models import create_model
from bevperc.models.loading import load_config
from bevperc.models.weights import load_stages, random_weights
from bevperc.runtime.executor import load_steps
from bevperc.runtime.transfer import Transfer

SWIN_NAMES = {
    r"^patch_embed\.proj\.": "patch_embed.projection.",
    **{rf"^layers\.{level + 1}\.downsample\.": f"stages.{level}.downsample." for level in range(3)},
    r"^layers\.": "stages.",
    r"\.attn\.": ".attn.w_msa.",
    r"\.mlp\.fc1\.": ".ffn.layers.0.0.",
    r"\.mlp\.fc2\.": ".ffn.layers.1.",
    r"^norm\.": "norm3.",
}


def resnet(weights: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    return ((f"img_backbone.{key}", value) for key, value in weights.items() if not key.startswith("fc."))


def swin(weights: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for key, value in weights.items():
        for theirs, ours in SWIN_NAMES.items():
            key = re.sub(theirs, ours, key)
        if ".downsample." in key:  # timm merges a patch as (column, row, channel), and we the other way round.
            value = value.unflatten(-1, (2, 2, -1)).transpose(-1, -3).flatten(-3)
        if not key.startswith("head.") and "attn_mask" not in key:
            yield f"encoders.camera.backbone.{key}", value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("resnet", "swin", "calibration", "test"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    print("| Backbone | fp16 | int8 | int8 layers |\n| --- | --- | --- | --- |")
    for preset, rename, file in (
        ("sparse4d-v3-r50", resnet, options.resnet),
        ("bevfusion-det-camera", swin, options.swin),
    ):
        model = create_model(load_config(preset))
        weights = random_weights(model) | dict(rename(safetensors.torch.load_file(file)))
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            torch.save(weights, checkpoint := Path(scratch, "model.pth"))
            frames = islice(NuScenes(options.calibration).frames(points=False), 2)
            bundle = Bundle(
                export(
                    preset,
                    Path(scratch, "int8"),
                    checkpoint=checkpoint,
                    precision="int8",
                    calibration=frames,
                    pass_mark=0,
                )
            )
            inputs = Transfer(model.inputs, torch.device("cpu"))
            inputs.upload(model.feed_all(next(NuScenes(options.test).frames(points=False)), None))
            images = model.preparations()["prepare"].run(inputs.on_device.tensors)
            (expected,) = load_stages(model, bundle.weights())["image_encoder"].run(images).values()
            errors = []
            for backend in ("torch", "onnxruntime"):  # On a CPU, the first runs an int8 bundle in rounded fp16.
                (actual,) = load_steps(model, bundle, select_backend(backend, "cpu"))["image_encoder"](images).values()
                errors.append(f"{(actual - expected).norm() / expected.norm():.2%}")
        print(f"| {rename.__name__} | {' | '.join(errors)} | {bundle.manifest.stages[0].int8_layers} |", flush=True)


if __name__ == "__main__":
    main()
