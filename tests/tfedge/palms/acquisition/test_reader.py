"""`PalmReader` and `read_frame` decode the same input in the same way."""

import numpy as np
import pytest
from PIL import Image

from tfedge import Camera, InputError, read_depth
from tfedge.hands.model import HandModel
from tfedge.io.frames import array_to_frame, read_frame
from tfedge.palms.acquisition.reader import PalmReader

CAMERA = Camera(20, 20, 8, 6)
DEPTH = np.arange(300, 300 + 16 * 12 * 9, 9, dtype=np.uint16).reshape(12, 16)
GRAY = np.arange(16 * 12, dtype=np.uint8).reshape(12, 16)
RGB = np.dstack([GRAY + 60, GRAY + 30, GRAY])


def test_nyu_png_is_depth(tmp_path):
    Image.fromarray(np.dstack([DEPTH * 0, DEPTH // 256, DEPTH % 256]).astype(np.uint8)).save(tmp_path / "nyu.png")
    capture = PalmReader(camera=CAMERA).read(tmp_path / "nyu.png")
    assert capture.is_depth_frame
    np.testing.assert_array_equal(capture.values, DEPTH)
    with pytest.raises(InputError, match="needs a camera"):
        PalmReader().read(tmp_path / "nyu.png")


def test_black_png_is_depth_only_where_depth_is_expected(tmp_path):
    Image.new("RGB", (16, 12)).save(tmp_path / "black.png")
    assert PalmReader().read(tmp_path / "black.png").modality == "photo"
    assert not read_depth(tmp_path / "black.png").any()


def test_npz_depth_scale_is_applied(tmp_path):
    np.savez(tmp_path / "a.npz", depth=DEPTH * 4, depth_scale=0.00025)
    np.testing.assert_allclose(PalmReader(camera=CAMERA).read(tmp_path / "a.npz").values, DEPTH)
    np.testing.assert_allclose(read_depth(tmp_path / "a.npz"), DEPTH)
    with pytest.raises(InputError, match="needs a camera"):
        PalmReader().read(tmp_path / "a.npz")


def test_16_bit_image_is_infrared_unless_depth_is_expected(tmp_path):
    # With empty low bytes, these values would fail the byte-order check of depth.
    infrared = GRAY.astype(np.uint16) * 256
    Image.fromarray(infrared).save(tmp_path / "infrared.png")
    np.testing.assert_array_equal(read_frame(tmp_path / "infrared.png", prefer_image=True).image, infrared)
    capture = PalmReader().read(tmp_path / "infrared.png")
    assert (capture.modality, capture.may_be_depth, capture.values.max()) == ("photo", True, 240)
    assert PalmReader("photo", CAMERA).read(infrared).modality == "photo"
    assert PalmReader(camera=CAMERA).read(DEPTH).is_depth_frame


@pytest.mark.parametrize("camera", [None, CAMERA])
def test_float_rgb_is_image(tmp_path, camera):
    np.save(tmp_path / "a.npy", RGB / 255)
    frame = read_frame(tmp_path / "a.npy", camera)
    assert frame.depth_mm is None and frame.image.shape == RGB.shape
    expected = np.asarray(Image.fromarray(RGB).convert("L"))
    for source in (tmp_path / "a.npy", RGB / 255, frame):
        np.testing.assert_array_equal(PalmReader(camera=camera).read(source).values, expected)


@pytest.mark.parametrize("camera", [CAMERA, Camera(40, 40, 0, 0)], ids=["centered", "one quadrant"])
def test_xyz_image_is_depth(camera):
    xyz = camera.to_point_cloud(DEPTH.astype(np.float32)).reshape(12, 16, 3) / 1000
    np.testing.assert_allclose(array_to_frame(xyz, None, None).depth_mm, DEPTH, rtol=1e-5)
    np.testing.assert_allclose(PalmReader("scan").read(xyz).values, DEPTH, rtol=1e-5)


def test_reading_depth_loads_no_network(monkeypatch):
    monkeypatch.setattr(HandModel, "open", None)
    capture = PalmReader("scan", CAMERA).read(DEPTH)
    assert capture.camera == CAMERA and capture.values.shape == DEPTH.shape
