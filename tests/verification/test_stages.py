import pytest
import torch

from bevperc.backends import select_backend
from bevperc.bundle import Bundle
from bevperc.models import create_model
from bevperc.runtime.executor import load_steps
from bevperc.verification.stages import verify
from tests.helpers import frames_for

BOXES = ["boxes", "scores", "labels", "class_scores", "track_ids"]
BANK = ["next_bank_features", "next_bank_anchors", "next_bank_confidences", "next_bank_ids"]


@pytest.fixture(scope="module")
def divergence(v3_bundle):
    """Verifies ONNX Runtime with some outputs changed on their way out."""
    bundle, backend = Bundle(v3_bundle), select_backend("onnxruntime", "cpu")
    steps = load_steps(create_model(bundle.manifest.config), bundle, backend)

    def run(changes):
        def changed(step):
            return lambda tensors: {k: changes.get(k, torch.clone)(v.clone()) for k, v in step(tensors).items()}

        changed_steps = {name: changed(step) for name, step in steps.items()}
        return verify(bundle, backend, changed_steps, frames_for(v3_bundle, 3)).divergence()

    return run


def shuffle(rows):
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]


def set_row(index, value):
    return lambda rows: rows.index_fill(0, torch.tensor([index]), value)


def test_an_honest_backend_passes(divergence):
    assert divergence({}) is None


def test_permuted_rows_pass(divergence):
    assert divergence(dict.fromkeys(BOXES + BANK, shuffle)) is None


def test_a_row_tipped_over_the_top_k_passes(divergence):
    assert divergence({"boxes": set_row(39, 0.0)}) is None


CORRUPTIONS = {
    "one grey level": ({"images": lambda x: x ^ (torch.arange(x.numel()).view(x.shape) == 5)}, "prepare"),
    "one dead camera": ({"features": set_row(2, 0.0)}, "image_encoder"),
    "half precision's rounding, tripled": ({"features": lambda x: x * 1.0015}, "image_encoder"),
    "NaN": ({"features": set_row(0, torch.nan)}, "image_encoder"),
    "two stages, of which the first is named": ({"features": torch.neg, "scores": torch.neg}, "image_encoder"),
    "rows out of step": ({"scores": shuffle}, "decoder"),
    "boxes 5 cm off": ({"boxes": lambda x: x + 0.05 * (torch.arange(11) == 0)}, "decoder"),
    "one score of 181": ({"scores": set_row(3, 181.0)}, "decoder"),
    "one NaN row": ({"next_bank_features": set_row(3, torch.nan)}, "decoder"),
    "wrong labels": ({"labels": lambda x: (x + 1) % 3}, "decoder"),
    "one row repeated": (dict.fromkeys(BANK[:3], lambda x: x[:1].expand_as(x)), "decoder"),
    "tracks that trade ids": ({"track_ids": shuffle}, "decoder"),
    "one id for all": ({"next_bank_ids": torch.ones_like}, "decoder"),
    "a stuck counter": ({"next_id_counter": torch.zeros_like}, "decoder"),
}


@pytest.mark.parametrize(("changes", "stage"), CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corruption_fails_at_its_stage(divergence, changes, stage):
    assert divergence(changes).startswith(f"{stage} diverges")


def test_a_dead_camera_branch_is_not_hidden_by_lidar(fusion_bundle):
    bundle, backend = Bundle(fusion_bundle), select_backend("onnxruntime", "cpu")
    steps = load_steps(create_model(bundle.manifest.config), bundle, backend)
    frames, pool = frames_for(fusion_bundle, 2), steps["bev_pool"]
    assert verify(bundle, backend, steps, frames).divergence() is None
    steps["bev_pool"] = lambda tensors: {"camera_bev": pool(tensors)["camera_bev"] * 0}
    assert verify(bundle, backend, steps, frames).divergence().startswith("bev_pool diverges")
