import cv2
import numpy as np
import pytest
import torch
from mmcv.transforms import Compose
from PIL import Image, ImageOps, TiffImagePlugin

from mmillume.datasets.images import measure_range, read_header, read_image
from mmillume.datasets.transforms import PrepareImage
from mmillume.datasets.unlabelled import UnlabelledImages
from mmillume.errors import UserError

PIXELS = cv2.resize(np.random.default_rng(0).integers(0, 256, (4, 6, 4), np.uint8), (60, 40))
KINDS = [
    *[("RGB", "jpg", turn) for turn in range(1, 9)],
    *[("RGBA", suffix, 6) for suffix in ("png", "tif", "webp")],
    *[(mode, "png", 1) for mode in ("L", "LA", "P", "1")],
    ("L", "jpg", 8),
    *[("RGB", "avif", turn) for turn in (1, 6)],
    ("CMYK", "jpg", 1),
    ("P", "bmp", 1),
]


@pytest.mark.parametrize(("mode", "suffix", "orientation"), KINDS)
def test_every_route_sees_what_a_viewer_shows(mode, suffix, orientation, tmp_path, image_pipeline):
    path = tmp_path / f"a.{suffix}"
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PIXELS[..., : 3 if suffix == "bmp" else None]).convert(mode).save(
        path, exif=exif
    )
    with path.open("rb") as file, Image.open(file) as image:
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    assert read_header(path)[:2] == shown.size
    np.testing.assert_allclose(read_image(path), np.array(shown, int)[..., 2::-1], atol=1)

    load, *rest = pipeline = image_pipeline(30)
    trained = UnlabelledImages(str(tmp_path), pipeline)[0]
    inferencer = Compose([load | dict(type="mmdet.InferencerLoader"), *rest])
    by_path = Compose(pipeline)(dict(img_path=str(path)))
    for item in (by_path, inferencer(str(path)), inferencer(read_image(path))):
        assert torch.equal(item["inputs"], trained["inputs"])
        for key in ("ori_shape", "img_shape", "scale_factor"):
            assert item["data_samples"].get(key) == trained["data_samples"].get(key)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("top", [4095, 65535])
def test_deep_images_equal_their_8_bit_copies(top, channels, suffix, tmp_path, image_pipeline):
    clean = PIXELS[..., :channels]
    deep = np.rint(clean * (top / 255)).astype(np.uint16)
    cv2.imwrite(path := str(tmp_path / f"a.{suffix}"), deep)
    assert read_header(path).deep
    assert measure_range([deep]) == (0, top)
    pipeline = image_pipeline(intensity_range=(0, top))
    for item in (
        UnlabelledImages(str(tmp_path), pipeline)[0],
        Compose(pipeline)({"img_path": path}),
    ):
        assert (item["inputs"].permute(1, 2, 0).numpy() == clean).all()


def test_a_stated_range_keeps_a_dark_image_dark(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.array([[6000, 7000, 7200, 9000]], np.uint16))
    assert read_image(tmp_path / "a.png", (7000, 8000))[0, :, 0].tolist() == [0, 0, 51, 255]


def test_a_narrow_band_is_stretched_past_hot_pixels():
    thermal = np.random.default_rng(0).integers(7000, 8001, (200, 200), np.uint16)
    thermal[0, :3] = 0, 65535, 65535
    assert measure_range([thermal]) == pytest.approx((7000, 8000), abs=2)


@pytest.mark.parametrize(
    ("options", "size", "resized"),
    [
        ({}, (2048, 1024), (1000, 500)),
        (dict(long_side=None), (2048, 1024), (1200, 600)),
        ({}, (375, 500), (600, 800)),
        (dict(enlarge=False), (375, 500), (375, 500)),
        ({}, (5000, 1), (1000, 1)),
    ],
)
def test_sizes(options, size, resized):
    image = np.zeros((*size[::-1], 3), np.uint8)
    assert PrepareImage(**options).resize(image).shape[1::-1] == resized


@pytest.mark.parametrize("side", [12_300, 60_000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path):
    (tmp_path / "a.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(UserError, match=r"a\.pgm is over the limit of 150 megapixels"):
        read_image(tmp_path / "a.pgm")


def test_a_loader_that_loses_depth_is_refused(tmp_path, image_pipeline):
    with pytest.raises(UserError, match="color_type='unchanged'"):
        UnlabelledImages(str(tmp_path), [dict(type="LoadImageFromFile"), *image_pipeline()[1:]])


def write_tiff(path, pixels, photometric=2, planar=1):
    """Write (H, W, bands) pixels, whose extra bands are declared not to be alpha."""
    height, width, bands = pixels.shape
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: width, 257: height, 258: (pixels.itemsize * 8,) * bands, 262: photometric})
    tags.update({273: 0, 277: bands, 278: height, 279: pixels.nbytes, 284: planar})
    tags[338] = (0,) * (bands - (3 if photometric == 2 else 1))
    with path.open("wb") as file:
        tags.save(file)
        file.write(pixels.tobytes())


@pytest.mark.parametrize(("bands", "factor"), [(4, np.uint8(1)), (5, np.uint8(1)), (4, 257)])
def test_further_bands_are_not_alpha(bands, factor, tmp_path):
    pixels = np.dstack([PIXELS, PIXELS])[..., :bands]
    write_tiff(tmp_path / "a.tif", pixels if factor == 1 else pixels.astype(np.uint16) * factor)
    assert (read_image(tmp_path / "a.tif", (0, 65535)) == pixels[..., 2::-1]).all()


@pytest.mark.parametrize(("bands", "kind"), [(6, dict(photometric=1)), (4, dict(planar=2))])
def test_bands_that_would_be_misread_are_refused(bands, kind, tmp_path):
    write_tiff(tmp_path / "a.tif", np.zeros((4, 4, bands), np.uint16), **kind)
    with pytest.raises(UserError, match=f"a TIFF with {bands} bands"):
        read_header(tmp_path / "a.tif")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive, tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(PIXELS[..., :3]).save(path, progressive=progressive)
    content, whole = path.read_bytes(), read_image(path)
    path.write_bytes(content[:-2])
    np.testing.assert_allclose(read_image(path), whole.astype(int), atol=2)
    path.write_bytes(content[:-30])
    with pytest.raises(UserError, match="truncated"):
        read_image(path)
