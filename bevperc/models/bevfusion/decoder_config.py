"""The settings of the two BEV decoders, and of the SECONDFPN that is also an image neck."""

import math
from typing import Annotated, Literal

from pydantic import Field, model_validator

from bevperc.config.fields import Count, Positive, Strict, Width, require

Shape = tuple[int, int]
Upsample = Annotated[float, Field(ge=1 / 32, le=32)]


class SecondFpnConfig(Strict):
    """Each input is resized by its `upsample`, and the results are joined."""

    widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)]
    upsample: tuple[Upsample, ...]
    conv_for_no_stride: bool = False  # If not, a factor of 1 is a transposed convolution.
    norm_eps: Positive = 1e-3

    def output_shape(self, inputs: list[Shape]) -> Shape:
        shapes = [
            tuple(side * int(factor) if factor >= 1 else side // round(1 / factor) for side in shape)
            for shape, factor in zip(inputs, self.upsample, strict=True)
        ]
        require(len(set(shapes)) == 1, f"the neck resizes maps of {inputs} to {shapes}, which it cannot join")
        return shapes[0][0], shapes[0][1]

    @model_validator(mode="after")
    def _whole_factors(self) -> "SecondFpnConfig":
        require(len(self.widths) == len(self.upsample), "the neck needs a width and an upsampling for each input")
        require(all(factor < 1 or factor % 1 == 0 for factor in self.upsample), "upsample must be whole, or under 1")
        return self


class SecondConfig(Strict):
    type: Literal["second"]
    widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] = (128, 256)
    layers: tuple[Count, ...] = (6, 6)
    strides: tuple[Count, ...] = (1, 2)
    norm_eps: Positive = 1e-3
    neck_width: Width | tuple[Width, ...] = 256
    upsample: tuple[Upsample, ...] = (1, 2)
    conv_for_no_stride: bool = True
    neck_norm_eps: Positive = 1e-3

    @property
    def neck(self) -> SecondFpnConfig:
        widths = self.neck_width if isinstance(self.neck_width, tuple) else (self.neck_width,) * len(self.widths)
        return SecondFpnConfig(
            widths=widths,
            upsample=self.upsample,
            conv_for_no_stride=self.conv_for_no_stride,
            norm_eps=self.neck_norm_eps,
        )

    @property
    def stride(self) -> float:
        return self.strides[0] / self.upsample[0]

    def output_shape(self, shape: Shape) -> Shape:
        stages = []
        for stride in self.strides:
            stages.append(shape := (math.ceil(shape[0] / stride), math.ceil(shape[1] / stride)))
        return self.neck.output_shape(stages)

    @model_validator(mode="after")
    def _one_for_each_stage(self) -> "SecondConfig":
        lengths = {len(self.widths), len(self.layers), len(self.strides), len(self.neck.widths)}
        require(len(lengths) == 1, "widths, layers, strides and upsample need one value for each stage")
        return self


class ResNetDecoderConfig(Strict):
    type: Literal["resnet"]
    widths: tuple[Width, Width, Width] = (128, 256, 512)
    neck_width: Width = 256

    @property
    def stride(self) -> float:
        return 1

    def output_shape(self, shape: Shape) -> Shape:
        require(shape[0] % 2 == shape[1] % 2 == 0, f"range gives a BEV map of {shape}; the decoder halves it")
        return shape
