import pytest
import torch

from bevperc.errors import CheckpointError
from bevperc.models import create_model
from bevperc.models.weights import load_stages, random_weights
from tests.helpers import fusion_config

MODEL = create_model(fusion_config())


def load(weights):
    model = MODEL.for_checkpoint(weights)
    return model.config.lineage, torch.nn.ModuleDict(load_stages(model, model.adapt_checkpoint(weights))).state_dict()


KEYS = {
    "mit": ["encoders.camera.vtransform.depthnet.6.bias", "heads.object.decoder.0.multihead_attn.in_proj_bias"],
    "mmdet3d": ["view_transform.depthnet.6.bias", "pts_middle_encoder.encoder_layers.encoder_layer3.2.1.bias"],
    "mmdet3d-converted": ["vtransform.depthnet.6.bias", "bbox_head.decoder.0.norms.2.bias"],
}


@pytest.mark.parametrize(
    ("lineage", "layout"), list(zip(KEYS, [(0, 1, 2, 4, 3), (4, 0, 1, 2, 3), (0, 1, 2, 3, 4)], strict=True))
)
def test_lineage_and_sparse_layout_are_read_from_the_file(lineage, layout):
    weights = random_weights(create_model(fusion_config(lineage=lineage)))
    assert set(KEYS[lineage]) <= set(weights)
    saved = {key: tensor.permute(layout) if tensor.ndim == 5 else tensor for key, tensor in weights.items()}
    saved |= {key: tensor[..., None] for key, tensor in saved.items() if "class_encoding.weight" in key}
    found, state = load(saved)
    assert found == lineage
    torch.testing.assert_close(state, load(random_weights(MODEL))[1], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        (
            "bx",
            torch.tensor([-7.5, -3.5, 0]),
            r"bx is \[-7.5, -3.5, 0.0\], but the config's range.* \[-5.5, -3.5, 0.0\]",
        ),
        ("frustum", torch.zeros(14, 4, 9, 3), r"shape \[14, 4, 9, 3\].*images.input_size"),
        (
            "dtransform.0.weight",
            torch.zeros(8, 6, 1, 1),
            r"dtransform.0.weight is \[8, 6, 1, 1\]: it reads a depth image of several channels",
        ),
    ],
)
def test_a_checkpoint_trained_otherwise_is_refused_by_name(key, tensor, message):
    with pytest.raises(CheckpointError, match=message):
        load(random_weights(MODEL) | {f"encoders.camera.vtransform.{key}": tensor})
