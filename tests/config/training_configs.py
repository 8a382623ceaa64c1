"""Small training configs in the shapes that the three code bases write: seven classes, out to 120 m."""

import copy

from bevperc.models.loading import load_stored

CLASSES = ["car", "walker", "rider", "tractor", "cow", "bale", "gate"]
BOX = [-40.0, -48.0, -3.0, 120.0, 48.0, 5.0]
LIDAR_NORM = {"type": "BN", "eps": 0.001, "momentum": 0.01}
VOXELS = {"point_cloud_range": BOX, "voxel_size": [0.5, 0.5, 0.25], "max_num_points": 5, "max_voxels": [300, 400]}
ENCODER = {
    "type": "SparseEncoder",
    "in_channels": 4,
    "sparse_shape": [320, 192, 33],
    "base_channels": 4,
    "output_channels": 8,
    "block_type": "basicblock",
    "encoder_channels": [[4, 4, 4], [4, 4, 8], [8, 8, 8], [8, 8]],
    "encoder_paddings": [[0, 0, 1], [0, 0, 1], [0, 0, [1, 1, 0]], [0, 0]],
}
RESNET = {"type": "ResNet", "depth": 18, "base_channels": 4, "norm_cfg": {"type": "SyncBN", "requires_grad": True}}
NECK = {"type": "GeneralizedLSSFPN", "in_channels": [8, 16, 32], "out_channels": 8, "num_outs": 3}
LIFT = {
    "type": "DepthLSSTransform",
    "out_channels": 6,
    "image_size": [32, 64],
    "feature_size": [4, 8],
    "xbound": [-40.0, 120.0, 2.0],
    "ybound": [-48.0, 48.0, 2.0],
    "zbound": [-10.0, 10.0, 20.0],
    "dbound": [1.0, 121.0, 4.0],
    "downsample": 2,
}
SECOND = {
    "type": "SECOND",
    "out_channels": [8, 8],
    "layer_nums": [1, 1],
    "layer_strides": [1, 2],
    "norm_cfg": LIDAR_NORM,
}
SECOND_NECK = {"type": "SECONDFPN", "out_channels": [6, 6], "upsample_strides": [1, 2], "use_conv_for_no_stride": True}
HEAD = {
    "type": "TransFusionHead",
    "num_classes": 7,
    "num_proposals": 60,
    "hidden_channel": 16,
    "num_decoder_layers": 1,
    "nms_kernel_size": 5,
    "common_heads": {"center": [2, 2], "height": [1, 2], "dim": [3, 2], "rot": [2, 2]},
    "bbox_coder": {
        "type": "TransFusionBBoxCoder",
        "pc_range": BOX[:2],
        "voxel_size": [0.5, 0.5],
        "out_size_factor": 8,
        "post_center_range": [-50.0, -60.0, -10.0, 130.0, 60.0, 10.0],
        "score_threshold": 0.001,
    },
    "test_cfg": {"dataset": "Waymo", "grid_size": [320, 192, 32], "out_size_factor": 8, "nms_type": None},
    "loss_cls": {"type": "FocalLoss"},
}
STEPS = [
    {"type": "LoadPointsFromFile", "coord_type": "LIDAR", "load_dim": 5, "use_dim": 5},
    {"type": "LoadPointsFromMultiSweeps", "sweeps_num": 2},
    {"type": "ImageAug3D", "final_dim": [32, 64], "resize_lim": [0.5, 0.7], "bot_pct_lim": [0, 0], "is_train": False},
    {"type": "PointsRangeFilter", "point_cloud_range": BOX},
]

MIT = {
    "model": {
        "type": "BEVFusion",
        "encoders": {
            "camera": {"backbone": RESNET | {"out_indices": [1, 2, 3]}, "neck": NECK, "vtransform": LIFT},
            "lidar": {"voxelize": VOXELS, "backbone": ENCODER},
        },
        "fuser": {"type": "ConvFuser", "out_channels": 8},
        "decoder": {"backbone": SECOND, "neck": SECOND_NECK},
        "heads": {"map": None, "object": HEAD | {"num_heads": 2, "ffn_channel": 24}},
    },
    "data": {
        "test": {
            "type": "NuScenesDataset",
            "object_classes": CLASSES,
            "pipeline": [
                {"type": "LoadMultiViewImageFromFiles", "to_float32": True},
                *STEPS,
                {"type": "ImageNormalize", "mean": [0.4, 0.4, 0.4], "std": [0.2, 0.2, 0.2]},
                {"type": "Collect3D", "keys": ["img", "points"]},
            ],
        }
    },
    "voxel_size": [9, 9, 9],  # Only a variable, which an override has left stale.
}

ATTENTION = {"embed_dims": 16, "num_heads": 2, "dropout": 0.1}
MMDET3D = {
    "model": {
        "type": "BEVFusion",
        "data_preprocessor": {
            "type": "Det3DDataPreprocessor",
            "mean": [102, 102, 102],
            "std": [51, 51, 51],
            "pad_size_divisor": 32,
            "voxelize_cfg": VOXELS | {"voxelize_reduce": True},
        },
        "img_backbone": RESNET | {"type": "mmdet.ResNet", "out_indices": (1, 2, 3)},
        "img_neck": NECK,
        "view_transform": LIFT,
        "pts_middle_encoder": ENCODER | {"type": "BEVFusionSparseEncoder"},
        "fusion_layer": {"type": "ConvFuser", "out_channels": 8},
        "pts_backbone": SECOND,
        "pts_neck": SECOND_NECK,
        "bbox_head": HEAD
        | {
            "decoder_layer": {
                "self_attn_cfg": ATTENTION,
                "cross_attn_cfg": ATTENTION,
                "ffn_cfg": {"feedforward_channels": 24},
            }
        },
    },
    "test_dataloader": {
        "dataset": {
            "type": "NuScenesDataset",
            "metainfo": {"classes": CLASSES},
            "pipeline": [{"type": "BEVLoadMultiViewImageFromFiles"}, *STEPS],
        }
    },
}

GRAPH = {"type": "MultiheadAttention", "embed_dims": 32, "num_heads": 4, "batch_first": True}
SPARSE4D = {
    "model": {
        "type": "Sparse4D",
        "use_deformable_func": True,
        "img_backbone": RESNET,
        "img_neck": {"type": "FPN", "out_channels": 16, "num_outs": 4},
        "head": {
            "type": "Sparse4DHead",
            "num_single_frame_decoder": 1,
            "operation_order": "deformable ffn norm refine temp_gnn gnn norm deformable ffn norm refine".split(),  # noqa: SIM905
            "instance_bank": {
                "type": "InstanceBank",
                "embed_dims": 16,
                "num_anchor": 20,
                "num_temp_instances": 12,
                "max_time_interval": 1,
                "anchor_handler": {"type": "SparseBox3DKeyPointsGenerator"},
            },
            "anchor_encoder": {"embed_dims": [8, 2, 2, 4], "mode": "cat", "output_fc": False, "out_loops": 4},
            "graph_model": GRAPH,
            "temp_graph_model": GRAPH,
            "norm_layer": {"type": "LN", "normalized_shape": 16},
            "ffn": {"type": "AsymmetricFFN", "pre_norm": {"type": "LN"}, "embed_dims": 16, "feedforward_channels": 64},
            "deformable_model": {
                "type": "DeformableFeatureAggregation",
                "embed_dims": 16,
                "num_groups": 2,
                "num_cams": 2,
                "use_deformable_func": True,
                "use_camera_embed": True,
                "residual_mode": "cat",
                "kps_generator": {"num_learnable_pts": 3, "fix_scale": [[0, 0, 0], [0.5, 0, 0]]},
            },
            "refine_layer": {
                "type": "SparseBox3DRefinementModule",
                "num_cls": 7,
                "refine_yaw": True,
                "with_quality_estimation": True,
            },
            "decoder": {"type": "SparseBox3DDecoder", "num_output": 10},
        },
    },
    "data": {
        "test": {
            "classes": CLASSES,
            "data_aug_conf": {"final_dim": (32, 64), "bot_pct_lim": (0.0, 0.2), "H": 80, "W": 120},
            "pipeline": [
                {"type": "LoadMultiViewImageFromFiles"},
                {"type": "ResizeCropFlipImage"},
                {"type": "NormalizeMultiviewImage", "mean": [1, 2, 3], "std": [50, 60, 70], "to_rgb": True},
                {"type": "NuScenesSparse4DAdaptor"},
                {"type": "Collect"},
            ],
        }
    },
}
ABSENT = object()


def changed(config, path, value):
    """A copy with one setting, given by its dotted path, replaced or taken out."""
    parent = config = copy.deepcopy(config)
    *keys, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in keys:
        parent[key] = copy.copy(parent[key])  # The samples share their parts.
        parent = parent[key]
    if value is ABSENT:
        del parent[last]
    else:
        parent[last] = value
    return config


def dumped(config):
    """As mmcv and mmengine write a config."""

    def text(value):
        if isinstance(value, dict):
            return "dict({})".format(", ".join(f"{key}={text(item)}" for key, item in value.items()))
        return "[{}]".format(", ".join(map(text, value))) if isinstance(value, list) else repr(value)

    extras = "gpu_ids = range(0, 8)\nweights = dict({9: [1e-3, -2]})\nauthor = 'Zoé'\n"
    return "".join(f"{key} = {text(value)}\n" for key, value in config.items()) + extras


def stored_config(text, **rig):
    return load_stored(text, **rig).config
