"""mmdetection3d's `projects/BEVFusion`, which holds MIT's parts under other names."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from bevperc.config.fields import Settings, look_up
from bevperc.config.section import Pipeline, Section
from bevperc.models.bevfusion.head_config import BoxConvention
from bevperc.models.bevfusion.lineages import mit
from bevperc.models.bevfusion.lineages.base import Lineage, Renames, renamed
from bevperc.models.bevfusion.training_parts import BOOKKEEPING, STEPS, Parts, read_parts
from bevperc.models.bevfusion.training_parts.heads import read_stock_peak_test
from bevperc.models.bevfusion.training_parts.pipeline import check_steps

if TYPE_CHECKING:
    from bevperc.models.bevfusion.config import BevFusionConfig

# The framework defines this for every dataset, so a user's own follows it too.
BOX_CONVENTION = BoxConvention(origin="center", sizes="lwh", yaw="ccw_from_x")
IMAGE_LOADER = "BEVLoadMultiViewImageFromFiles"

FROM_MIT: Renames = {
    r"^encoders\.camera\.backbone\.": "img_backbone.",
    r"^encoders\.camera\.neck\.": "img_neck.",
    r"^encoders\.camera\.vtransform\.": "view_transform.",
    r"^encoders\.lidar\.backbone\.": "pts_middle_encoder.",
    r"^fuser\.": "fusion_layer.",
    r"^decoder\.backbone\.": "pts_backbone.",
    r"^decoder\.neck\.": "pts_neck.",
    r"^heads\.object\.": "bbox_head.",
    r"\.self_attn\.": ".self_attn.attn.",
    r"\.multihead_attn\.": ".cross_attn.attn.",
    r"\.linear1\.": ".ffn.layers.0.0.",
    r"\.linear2\.": ".ffn.layers.1.",
    r"\.decoder\.0\.norm(\d)\.": lambda match: f".decoder.0.norms.{int(match[1]) - 1}.",
}


def checkpoint_key(config: "BevFusionConfig", key: str) -> str:
    return renamed(mit.checkpoint_key(config, key), FROM_MIT)


def claims_weights(keys: Collection[str]) -> bool:
    return any(key.startswith(("bbox_head.", "pts_backbone.")) for key in keys)


def find_parts(model: Section, dataset: Section) -> Parts:
    model.ignore("pts_voxel_encoder")  # It is built, but never runs.
    preprocessor = model.section("data_preprocessor")
    preprocessor.type("Det3DDataPreprocessor")
    preprocessor.defaults(bgr_to_rgb=False, rgb_to_bgr=False)
    lidar, lift = None, model.optional("view_transform") or model.optional("vtransform")
    if encoder := model.optional("pts_middle_encoder"):
        voxels = model.optional("voxelize_cfg") or preprocessor.section("voxelize_cfg")
        voxels.stated(voxelize_reduce=True)
        if encoder.class_name() == "PointPillarsScatter":
            encoder.unsupported("scatters mmdetection3d's pillars, which differ from those of MIT's that we implement.")
        lidar = voxels, voxels, encoder
    if not lift:
        preprocessor.ignore("mean", "std", "pad_size_divisor")
    return Parts(
        camera=(model.section("img_backbone"), model.section("img_neck"), lift) if lift else None,
        lidar=lidar,
        fuser=model.optional("fusion_layer"),
        decoder=(model.section("pts_backbone"), model.section("pts_neck")) if "pts_backbone" in model else None,
        detection=model.optional("bbox_head"),
        classes=(dataset.section("metainfo", {}), "classes"),
        map=None,
    )


def read_with_colours(model: Section, parts: Parts, steps: Pipeline) -> Settings:
    settings = read_parts(parts, steps, model.reading)
    if parts.camera:
        images, preprocessor = settings.setdefault("images", {}), model.section("data_preprocessor")
        divisor = preprocessor.get("pad_size_divisor", Annotated[int, Field(ge=1)], 1)
        if any(side % divisor for side in look_up(settings, "images.input_size", ())):
            preprocessor.refuse("pad_size_divisor", "one that divides ImageAug3D's final_dim")
        images["pad_to_largest"] = True
        for key in ("mean", "std"):
            with model.reading.part(f"images.{key}"):
                images[key] = preprocessor.get(key, list[float], ours=f"images.{key}")
    return settings


def read_config(model: Section, dataset: Section) -> Settings:
    parts, steps = find_parts(model, dataset), dataset.pipeline((*STEPS, IMAGE_LOADER), BOOKKEEPING)
    settings = read_with_colours(model, parts, steps) | {"lineage": "mmdet3d"}
    read_stock_peak_test(parts.detection, settings)
    check_steps(steps, settings)
    return settings


LINEAGE = Lineage(BOX_CONVENTION, lambda model: "encoders" not in model, read_config, claims_weights, checkpoint_key)

# MIT's weights, and so MIT's boxes, as mmdetection3d once converted them to its own names.
CONVERTED = replace(
    LINEAGE,
    box_convention=mit.BOX_CONVENTION,
    claims_config=lambda model: False,
    claims_weights=lambda keys: any(key.startswith("vtransform.") for key in keys),
    checkpoint_key=lambda config, key: renamed(checkpoint_key(config, key), {r"^view_transform\.": "vtransform."}),
)
