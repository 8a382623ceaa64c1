"""The training configs of Sparse4D v2 and v3, also under SparseEnd2End's class names."""

from statistics import fmean
from typing import Annotated

from pydantic import Field

from bevperc.config.backbones import read_resnet
from bevperc.config.fields import Settings
from bevperc.config.files import FILL_IN
from bevperc.config.section import LN, RELU, Pipeline, Section
from bevperc.frame import NUSCENES_CAMERAS

STEPS = ("LoadMultiViewImageFromFiles", "ResizeCropFlipImage", "NormalizeMultiviewImage", "NuScenesSparse4DAdaptor")
BOOKKEEPING = ("DefaultFormatBundle3D", "Collect3D")
FIRST_LAYER = ["deformable", "ffn", "norm", "refine"]
LATER_LAYER = ["temp_gnn", "gnn", "norm", *FIRST_LAYER]


def read_training(model: Section, dataset: Section) -> Settings:
    reading, head = model.reading, model.section("head")
    if "temp_graph_model" not in head and "operation_order" not in head:
        model.unsupported("is Sparse4D v1, which has no instance memory. bevperc implements v2 and v3.")
    steps = dataset.pipeline((*STEPS, "Collect"), BOOKKEEPING)
    model.stated(use_deformable_func=True)  # The fallback samples the image borders differently.
    model.ignore("use_grid_mask", "depth_branch")
    # Only v3's code base packs its frames with `Collect`, and it decouples attention by default.
    version = 3 if steps.pop("Collect", None) or "decouple_attn" in head else 2
    width = _neck(model.section("img_neck"))
    settings: Settings = {"version": version, "width": width, "images": {}}
    with reading.part("backbone", backbone := model.section("img_backbone")):
        settings["backbone"] = read_resnet(backbone)
        backbone.defaults(out_indices=[0, 1, 2, 3])
    with reading.part("images.input_size"):
        settings["images"] = _images(dataset, steps)
    with reading.part("classes"):
        settings["classes"] = dataset.get("classes", list[str], ours="classes")
    if "tracking_threshold" in dataset or "pipeline" in dataset:
        settings["tracking_threshold"] = dataset.get("tracking_threshold", float, 0.2)
    with reading.part("model", head):
        settings |= _decoder(head, version, width)
        settings |= _bank(head.section("instance_bank"), width)
        settings |= _aggregation(head.section("deformable_model"), width)
        refinement = head.section("refine_layer")
        refinement.stated(type="SparseBox3DRefinementModule", refine_yaw=True)
        refinement.defaults(embed_dims=width, output_dim=11, normalize_yaw=False, with_cls_branch=True)
        if version == 3:
            refinement.stated(with_quality_estimation=True)
        else:
            refinement.defaults(with_quality_estimation=False)
        count = refinement.get("num_cls", int, 10)
        if "classes" in settings and not reading.states("classes"):
            refinement.agree("num_cls", [count], dataset.name("classes"), [len(settings["classes"])])
    return settings


def _neck(neck: Section) -> int:
    neck.type("FPN")
    neck.defaults(num_outs=4, start_level=0, end_level=-1, upsample_cfg={"mode": "nearest"})
    neck.ignore("add_extra_convs", "relu_before_extra_convs", "no_norm_on_lateral")  # There are no such layers.
    return neck.get("out_channels", int)


def _images(dataset: Section, steps: Pipeline) -> Settings:
    if "pipeline" not in dataset:
        wanted = dict.fromkeys(("source_size", "input_size", "bottom_margin", "mean", "std"), FILL_IN)
        dataset.lacks("has no pipeline, which would say how the images are scaled and normalised.", {"images": wanted})
    load, _, normalize, _ = (steps[name] for name in STEPS)
    load.ignore("to_float32", "color_type")
    normalize.defaults(to_rgb=True)
    sizes = dataset.section("data_aug_conf")
    images = {
        "source_size": [sizes.get("H", int), sizes.get("W", int)],
        "input_size": sizes.get("final_dim", tuple[int, int]),
        "scale": None,
        "bottom_margin": fmean(sizes.get("bot_pct_lim", tuple[float, float])),
        "mean": normalize.get("mean", list[float]),
        "std": normalize.get("std", list[float]),
    }
    for step in steps.values():
        step.refuse_unread()
    return images


def _decoder(head: Section, version: int, width: int) -> Settings:
    head.type("Sparse4DHead")
    head.ignore("sampler", "reg_weights", "cls_threshold_to_reg", "gt_cls_key", "gt_reg_key", "dn_loss_weight")
    head.defaults(decouple_attn=version == 3)
    layers = head.get("operation_order", list[str]).count("refine")
    head.stated(num_single_frame_decoder=1, operation_order=FIRST_LAYER + LATER_LAYER * (layers - 1))
    head.stated(norm_layer=LN | {"normalized_shape": width})

    encoder = head.section("anchor_encoder")
    encoder.defaults(type="SparseBox3DEncoder", vel_dims=3, in_loops=1)
    if version == 3:
        encoder.stated(embed_dims=[width // n for n in (2, 8, 8, 4)], mode="cat", output_fc=False, out_loops=4)
    else:
        encoder.defaults(embed_dims=width, mode="add", output_fc=True, out_loops=2)

    heads = (own := head.section("graph_model")).get("num_heads", int)
    for attention in (own, head.section("temp_graph_model")):
        attention.stated(type="MultiheadAttention", embed_dims=(version - 1) * width, num_heads=heads, batch_first=True)

    ffn = head.section("ffn")
    ffn.stated(type="AsymmetricFFN", pre_norm=LN)
    ffn.defaults(embed_dims=width, feedforward_channels=4 * width, num_fcs=2, act_cfg=RELU, add_identity=True)

    boxes = head.section("decoder")
    boxes.type("SparseBox3DDecoder")
    boxes.ignore("sorted")
    return {"layers": layers, "heads": heads, "boxes": boxes.get("num_output", int, 300)}


def _bank(bank: Section, width: int) -> Settings:
    bank.stated(type="InstanceBank", embed_dims=width, anchor_handler={"type": "SparseBox3DKeyPointsGenerator"})
    bank.defaults(max_queue_length=-1)
    bank.ignore("anchor", "anchor_grad", "feat_grad")
    return {
        "instances": bank.get("num_anchor", int),
        "bank_size": bank.get("num_temp_instances", int),
        "confidence_decay": bank.get("confidence_decay", float, 0.6),
        "default_interval": bank.get("default_time_interval", float, 0.5),
        "longest_gap": bank.get("max_time_interval", float, 2.0),
    }


def _aggregation(aggregation: Section, width: int) -> Settings:
    aggregation.type("DeformableFeatureAggregation", "DeformableAttentionAggr")
    aggregation.stated(use_deformable_func=True, use_camera_embed=True, residual_mode="cat")
    aggregation.defaults(embed_dims=width, num_levels=4)
    points = aggregation.section("kps_generator")
    points.defaults(type="SparseBox3DKeyPointsGenerator", embed_dims=width)
    cameras = aggregation.get("num_cams", Annotated[int, Field(ge=1)], 6)
    settings = {
        "trained_cameras": cameras,
        "groups": aggregation.get("num_groups", int, 8),
        "key_points": {
            "fixed": points.get("fix_scale", list[list[float]], [[0, 0, 0]]),
            "learned": points.get("num_learnable_pts", int),
        },
    }
    # With another count, nuScenes' names cannot be assumed.
    return settings if cameras == len(NUSCENES_CAMERAS) else settings | {"cameras": ()}
