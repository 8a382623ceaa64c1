"""The image backbones' settings, and mmdetection's way of stating them."""

from typing import Literal

from pydantic import Field, model_validator

from bevperc.config.fields import Count, Settings, Strict, Width, require
from bevperc.config.section import BN, LN, Section


class ResNetConfig(Strict):
    type: Literal["resnet"] = "resnet"
    depth: Literal[14, 18, 26, 34, 50, 101, 152] = 50
    width: int = Field(default=64, ge=1, le=256)


class SwinConfig(Strict):
    type: Literal["swin"] = "swin"
    width: Width = 96
    depths: tuple[Count, Count, Count, Count] = (2, 2, 6, 2)
    heads: tuple[Width, Width, Width, Width] = (3, 6, 12, 24)
    window: Count = 7

    @model_validator(mode="after")
    def _heads_divide(self) -> "SwinConfig":
        divide = all(self.width * 2**level % heads == 0 for level, heads in enumerate(self.heads))
        require(divide, "heads must divide each stage's width")
        return self


def read_resnet(backbone: Section) -> Settings:
    backbone.type("ResNet")
    backbone.defaults(num_stages=4, strides=[1, 2, 2, 2], dilations=[1, 1, 1, 1], style="pytorch", norm_cfg=BN)
    backbone.defaults(deep_stem=False, avg_down=False, dcn=None, plugins=None)
    backbone.ignore("zero_init_residual", "stage_with_dcn")  # The second does nothing without `dcn`.
    return {"type": "resnet", "depth": backbone.get("depth", int), "width": backbone.get("base_channels", int, 64)}


def read_swin(backbone: Section) -> Settings:
    backbone.defaults(patch_size=4, strides=[4, 2, 2, 2], mlp_ratio=4, qkv_bias=True, qk_scale=None, patch_norm=True)
    backbone.defaults(use_abs_pos_embed=False, act_cfg={"type": "GELU"}, norm_cfg=LN)
    backbone.ignore("pretrain_img_size", "convert_weights")
    return {
        "type": "swin",
        "width": backbone.get("embed_dims", int, 96),
        "depths": backbone.get("depths", list[int], [2, 2, 6, 2]),
        "heads": backbone.get("num_heads", list[int], [3, 6, 12, 24]),
        "window": backbone.get("window_size", int, 7),
    }
