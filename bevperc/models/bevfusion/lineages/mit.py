"""mit-han-lab/bevfusion, and the many forks that keep its layout."""

import re
from typing import TYPE_CHECKING

from bevperc.config.fields import Settings
from bevperc.config.files import FILL_IN
from bevperc.config.section import Pipeline, Section
from bevperc.models.bevfusion.head_config import BoxConvention
from bevperc.models.bevfusion.lineages.base import Lineage, Renames, renamed
from bevperc.models.bevfusion.training_parts import BOOKKEEPING, STEPS, Parts, read_parts
from bevperc.models.bevfusion.training_parts.heads import read_stock_peak_test
from bevperc.models.bevfusion.training_parts.pipeline import check_steps

if TYPE_CHECKING:
    from bevperc.models.bevfusion.config import BevFusionConfig

# Its nuScenes dataset takes each label's centre for its bottom, so its heads predict half a height too high.
BOX_CONVENTION = BoxConvention(origin="top", sizes="wlh", yaw="cw_from_minus_y")
OWN_STEPS = ("LoadMultiViewImageFromFiles", "ImageNormalize", "GlobalRotScaleTrans")

# These hold their layers in one numbered list, three to a block: the convolution, its batch norm and a ReLU.
NUMBERED = (
    r"\.(dtransform|depthnet|fuser|fuse|upsample|deblocks\.\d+|decoder\.blocks\.\d+|\w+_posembed)"
    r"|^bev_pool\.downsample|\.map\.(classifier|classifiers\.\d+|branches\.\d+|pooled|project|decoder)"
)


def _numbered(match: re.Match[str]) -> str:
    if match["block"] is None and match["layer"] is None:
        return match[0]
    first = int(match["list"].endswith("upsample"))  # That list starts with the resize.
    return f"{match['list']}.{first + 3 * int(match['block'] or 0) + (match['layer'] == 'bn')}."


RENAMES: Renames = {
    r"\.(first|hidden)\.": ".0.",
    r"\.logits\.": ".1.",
    r"\.rest\.(\d+)\.": lambda match: f".{int(match[1]) + 1}.",
    rf"(?P<list>{NUMBERED})(\.(?P<block>\d+))?\.((?P<layer>conv|bn)\.)?(?=[a-z_]+$)": _numbered,
    r"^lidar_encoder\.stages\.(\d+)\.": lambda match: f"lidar_encoder.encoder_layers.encoder_layer{int(match[1]) + 1}.",
    r"\.conv(\d)\.norm\.": r".bn\1.",
    r"(conv_input|conv_out|encoder_layer\d\.\d+)\.weight": r"\1.0.weight",
    r"(conv_input|conv_out|encoder_layer\d\.\d+)\.norm\.": r"\1.1.",
    r"^pillar_net\.(\d+)\.conv\.": r"lidar_encoder.pts_voxel_encoder.pfn_layers.\1.linear.",
    r"^pillar_net\.(\d+)\.bn\.": r"lidar_encoder.pts_voxel_encoder.pfn_layers.\1.norm.",
    r"^lidar_encoder\.": "encoders.lidar.backbone.",
    r"backbone\.blocks\.(\d)\.": r"backbone.stages.\1.blocks.",
    r"\.merges\.(\d)\.": r".stages.\1.downsample.",
    r"\.norms\.": ".norm",
    r"\.window_attention\.": ".attn.w_msa.",
    r"\.expand\.": ".ffn.layers.0.0.",
    r"\.contract\.": ".ffn.layers.1.",
    r"^image_encoder\.": "encoders.camera.",
    r"^(depth_net|bev_pool)\.": "encoders.camera.vtransform.",
    r"^fuser_heads\.trunk\.": "",
    r"^decoder\.blocks\.": "decoder.backbone.blocks.",
    r"^decoder\.(fuse|upsample)\.": r"decoder.neck.\1.",
    r"^fuser_heads\.detection\.branches\.": "heads.object.prediction_heads.0.",
    r"^fuser_heads\.detection\.": "heads.object.",
    r"^fuser_heads\.map\.": "heads.map.",
    r"\.query_decoder\.": ".decoder.0.",
    r"_posembed\.": "_posembed.position_embedding_head.",
}


def checkpoint_key(config: "BevFusionConfig", key: str) -> str:
    return renamed(key, RENAMES)


def read_config(model: Section, dataset: Section) -> Settings:
    reading, encoders = model.reading, model.section("encoders")
    decoder, heads = model.optional("decoder"), model.section("heads", {})
    camera, lidar = encoders.optional("camera"), encoders.optional("lidar")
    if radar := encoders.optional("radar"):
        reading.block(f"{radar.path} is a radar branch, which bevperc does not implement.", certain=True)
        radar.abandon()
    parts = Parts(
        camera=(camera.section("backbone"), camera.section("neck"), camera.section("vtransform")) if camera else None,
        lidar=(lidar, lidar.section("voxelize"), lidar.section("backbone")) if lidar else None,
        fuser=model.optional("fuser"),
        decoder=(decoder.section("backbone"), decoder.section("neck")) if decoder else None,
        detection=heads.optional("object"),
        classes=(dataset, "object_classes"),
        map=heads.optional("map"),
    )
    steps = dataset.pipeline((*STEPS, *OWN_STEPS), BOOKKEEPING)
    settings: Settings = read_parts(parts, steps, reading) | {"lineage": "mit"}
    if camera:
        with reading.part("images.mean"):
            settings.setdefault("images", {}).update(_colours(steps))
    if "GlobalRotScaleTrans" in steps:
        steps.pop("GlobalRotScaleTrans").stated(is_train=False)
    read_stock_peak_test(parts.detection, settings)
    if parts.detection and (kind := dataset.class_name()) != "NuScenesDataset" and not reading.states("box_convention"):
        reading.block(
            f"{dataset.name('type')} is {kind!r}. That class and its converter decide what the labels' height, sizes "
            "and yaw meant, and nothing records it. Give `mit` if they follow NuScenesDataset's, or else a mapping "
            "of origin (center or top), sizes (lwh or wlh) and yaw (ccw_from_x, cw_from_x or cw_from_minus_y).",
            {"box_convention": FILL_IN},
            certain=True,
        )
    check_steps(steps, settings)
    return settings


def _colours(steps: Pipeline) -> Settings:
    step = steps["ImageNormalize"]
    return {key: [round(255 * value, 9) for value in step.get(key, list[float])] for key in ("mean", "std")}


LINEAGE = Lineage(BOX_CONVENTION, lambda model: True, read_config, lambda keys: True, checkpoint_key)
