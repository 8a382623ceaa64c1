import numpy as np
import pytest
import torch
from PIL import Image

from bevperc.errors import DatasetError
from bevperc.sensors.compressed import NvJpeg, decode_image
from tests.helpers import HAS_GPU

BLOTCHES = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)).resize((131, 75))


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *(("RGB", {"subsampling": kind}) for kind in (0, 1, 2)),
        ("RGB", {"progressive": True}),
        ("RGB", {"keep_rgb": True}),
        ("L", {}),
        ("CMYK", {}),
    ],
)
def test_a_jpeg_has_pillows_bits(tmp_path, mode, options):
    BLOTCHES.convert(mode).save(file := tmp_path / "a.jpg", **options)
    np.testing.assert_array_equal(decode_image(file), Image.open(file).convert("RGB"))


def test_stray_bytes_are_forgiven_and_a_cut_is_not(tmp_path):
    BLOTCHES.save(file := tmp_path / "a.jpg")
    expected, content = decode_image(file), file.read_bytes()
    file.write_bytes(content[:-2] + b"\0" * 40 + content[-2:])
    np.testing.assert_array_equal(decode_image(file), expected)
    file.write_bytes(content[:-400])
    with pytest.raises(DatasetError, match="truncated"):
        decode_image(file)


def test_nvjpeg_takes_only_whole_colour_jpegs(tmp_path, device):
    """Without a GPU, torchvision's own CPU decoder is the test double for nvJPEG."""
    pytest.importorskip("torchvision")
    for name, mode in {"whole.jpg": "RGB", "cut.jpg": "RGB", "grey.jpg": "L", "other.png": "RGB"}.items():
        BLOTCHES.convert(mode).save(tmp_path / name, subsampling=0)  # nvJPEG does not smooth halved colours.
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-400])
    decoder = NvJpeg(device if HAS_GPU else torch.device("cuda"))
    decoder._device = device
    ((file, image),) = decoder.decode({file: file for file in [*tmp_path.glob("*.*"), tmp_path / "absent.jpg"]}).items()
    assert (file.name, image.dtype) == ("whole.jpg", torch.uint8)
    assert np.abs(image.cpu().numpy() - decode_image(file).astype(int)).mean() < 2
