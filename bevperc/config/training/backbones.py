"""mmdetection's image backbones."""

from bevperc.config.training.section import BN, LN, Section, Settings


def read_resnet(backbone: Section) -> Settings:
    backbone.type("ResNet")
    backbone.defaults(num_stages=4, strides=[1, 2, 2, 2], dilations=[1, 1, 1, 1], style="pytorch", norm_cfg=BN)
    backbone.defaults(deep_stem=False, avg_down=False)
    backbone.ignore("zero_init_residual", "stage_with_dcn")  # The second does nothing without `dcn`.
    return {"type": "resnet", "depth": backbone.get("depth", int), "width": backbone.get("base_channels", int, 64)}


def read_swin(backbone: Section) -> Settings:
    backbone.defaults(patch_size=4, strides=[4, 2, 2, 2], mlp_ratio=4, qkv_bias=True, patch_norm=True)
    backbone.defaults(use_abs_pos_embed=False, act_cfg={"type": "GELU"}, norm_cfg=LN)
    backbone.ignore("pretrain_img_size", "convert_weights")
    return {
        "type": "swin",
        "width": backbone.get("embed_dims", int, 96),
        "depths": backbone.get("depths", list[int], [2, 2, 6, 2]),
        "heads": backbone.get("num_heads", list[int], [3, 6, 12, 24]),
        "window": backbone.get("window_size", int, 7),
    }
