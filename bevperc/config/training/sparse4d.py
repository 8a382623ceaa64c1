"""The configs of Sparse4D v2 and v3."""

from statistics import fmean

from bevperc.config.training.backbones import read_resnet
from bevperc.config.training.section import LN, RELU, Section, Settings, agree

STEPS = ("LoadMultiViewImageFromFiles", "ResizeCropFlipImage", "NormalizeMultiviewImage", "NuScenesSparse4DAdaptor")
BOOKKEEPING = ("DefaultFormatBundle3D", "Collect3D")
FIRST_LAYER = ["deformable", "ffn", "norm", "refine"]
LATER_LAYER = ["temp_gnn", "gnn", "norm", *FIRST_LAYER]


def read_sparse4d(model: Section, dataset: Section) -> Settings:
    steps = dataset.pipeline((*STEPS, "Collect"), BOOKKEEPING)
    model.stated(use_deformable_func=True)  # The fallback samples the image borders differently.
    model.ignore("use_grid_mask", "depth_branch")
    backbone, neck, head = model.section("img_backbone"), model.section("img_neck"), model.section("head")
    backbone.defaults(out_indices=[0, 1, 2, 3])
    neck.type("FPN")
    neck.defaults(num_outs=4, start_level=0, end_level=-1, upsample_cfg={"mode": "nearest"})
    neck.ignore("add_extra_convs", "relu_before_extra_convs", "no_norm_on_lateral")  # There are no such layers.

    # Only v3's code base packs its frames with `Collect`, and it decouples attention by default.
    version = 3 if steps.pop("Collect", None) or "decouple_attn" in head else 2
    width, classes = neck.get("out_channels", int), dataset.get("classes", list[str])
    settings = {
        "model": "sparse4d",
        "version": version,
        "classes": classes,
        "images": _images(dataset, steps),
        "backbone": read_resnet(backbone),
        "width": width,
        "tracking_threshold": dataset.get("tracking_threshold", float, 0.2),
        **_decoder(head, version, width),
        **_bank(head.section("instance_bank"), width),
        **_aggregation(head.section("deformable_model"), width),
    }
    refinement = head.section("refine_layer")
    refinement.stated(type="SparseBox3DRefinementModule", refine_yaw=True)
    refinement.defaults(embed_dims=width, output_dim=11, normalize_yaw=False, with_cls_branch=True)
    (refinement.stated if version == 3 else refinement.defaults)(with_quality_estimation=version == 3)
    agree(refinement.name("num_cls"), [refinement.get("num_cls", int, 10)], dataset.name("classes"), [len(classes)])
    return settings


def _images(dataset: Section, steps: dict[str, Section]) -> Settings:
    load, _, normalize, _ = (steps[name] for name in STEPS)
    load.ignore("to_float32", "color_type")
    normalize.defaults(to_rgb=True)
    sizes = dataset.section("data_aug_conf")
    images = {
        "source_size": [sizes.get("H", int), sizes.get("W", int)],
        "input_size": sizes.get("final_dim", tuple[int, int]),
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
    aggregation.type("DeformableFeatureAggregation")
    aggregation.stated(use_deformable_func=True, use_camera_embed=True, residual_mode="cat")
    aggregation.defaults(embed_dims=width, num_levels=4)
    points = aggregation.section("kps_generator")
    points.defaults(type="SparseBox3DKeyPointsGenerator", embed_dims=width)
    settings = {
        "groups": aggregation.get("num_groups", int, 8),
        "key_points": {
            "fixed": points.get("fix_scale", list[list[float]], [[0, 0, 0]]),
            "learned": points.get("num_learnable_pts", int),
        },
    }
    # No weight is tied to a camera, so the count only tells whether nuScenes' names can be assumed.
    return settings if aggregation.get("num_cams", int, 6) == 6 else settings | {"cameras": ()}
