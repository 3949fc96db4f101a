"""Photos and masks as people save them."""

import unicodedata
from dataclasses import replace

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.scene.folders import (
    HEIGHT,
    WIDTH,
    assert_same_cameras,
    assert_same_views,
    load,
    refusal,
    save_picture,
    small_scene,
    write_photos,
    write_text_model,
)
from vggs.scene.prior_files import write_priors

VIEWS = small_scene().views
IMAGE, MASK = VIEWS[0].image, VIEWS[0].mask
GREY = np.repeat(IMAGE[..., :1], 3, -1)
PALETTE = Image.fromarray(IMAGE).quantize()
SMOOTH = cv2.GaussianBlur(IMAGE, (0, 0), 2)


def exif_with(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 26
    return exif.tobytes()


@pytest.mark.parametrize(
    ("suffix", "stored", "expected", "tolerance"),
    [
        (".png", IMAGE[..., 0], GREY, 0),
        (".png", np.dstack([IMAGE, np.full_like(IMAGE[..., 0], 255)]), IMAGE, 0),
        (".png", PALETTE, np.array(PALETTE.convert("RGB")), 0),
        (".png", IMAGE[..., 0].astype(np.uint16) * 257, GREY, 0),
        (".tif", Image.fromarray(IMAGE).convert("CMYK"), IMAGE, 0),
        (".JPG", Image.fromarray(SMOOTH).convert("CMYK"), SMOOTH, 2),
        (".HEIC", SMOOTH, SMOOTH, 2),
        (".avif", SMOOTH, SMOOTH, 2),
    ],
    ids=["grey", "opaque RGBA", "palette", "16-bit grey", "CMYK TIFF", "CMYK JPEG", "HEIC", "AVIF"],
)
def test_modes(tmp_path, suffix, stored, expected, tolerance):
    pillow_heif.register_heif_opener()
    write_photos(tmp_path, small_scene())
    save_picture(tmp_path / f"z{suffix}", stored, quality=95)
    photo = load(tmp_path)[-1]
    assert (photo.name, photo.mask, photo.image.dtype) == ("z", None, np.uint8)
    assert np.abs(photo.image - expected.astype(int)).mean() <= tolerance


def test_16_bit_color(tmp_path):
    write_photos(tmp_path, small_scene())
    cv2.imwrite(str(tmp_path / "z.png"), IMAGE[..., ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(load(tmp_path)[-1].image, IMAGE)


def test_awkward_names_and_litter(tmp_path, caplog):
    names = ["a.b 1.PNG", "café  x.png", "sub/dir/c.png"]
    write_text_model(tmp_path, names=names)
    (tmp_path / "images" / names[1]).rename(tmp_path / "images" / unicodedata.normalize("NFD", names[1]))
    for litter in (".DS_Store", "._a.b 1.PNG", "Thumbs.db"):
        (tmp_path / "images" / litter).write_bytes(b"\0\5\26\7")
    scene = load(tmp_path)
    assert_same_views(scene.views, VIEWS)
    assert [unicodedata.normalize("NFC", view.name) for view in scene.views] == [
        "a.b 1",
        "café  x",
        "sub/dir/c",
    ]
    assert not caplog.text


def test_names_stay_unique(tmp_path):
    write_photos(tmp_path, small_scene(), ["a.png", "a.tif", "b.png"])
    assert [photo.name for photo in load(tmp_path)] == ["a.png", "a.tif", "b"]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_alone_are_turned_upright(tmp_path, orientation, suffix):
    write_photos(tmp_path, small_scene())
    save_picture(tmp_path / f"z{suffix}", IMAGE, exif=exif_with(orientation))
    photo = load(tmp_path)[-1]
    with Image.open(tmp_path / f"z{suffix}") as picture:
        np.testing.assert_array_equal(photo.image, ImageOps.exif_transpose(picture))
    assert suffix == ".tif" or photo.focal_px == pytest.approx(26 / 43.27 * 80)


@pytest.mark.parametrize("made_upright", [False, True])
def test_a_mask_and_prior_follow_a_turned_photo(tmp_path, made_upright):
    write_photos(tmp_path, small_scene())
    save_picture(tmp_path / "z.png", IMAGE, exif=exif_with(6))
    prior, turns = VIEWS[0].prior, -1 if made_upright else 0
    save_picture(tmp_path / "mask" / "z.png", np.rot90(MASK, turns))
    maps = (np.rot90(values, turns) for values in (prior.depth, prior.confidence))
    write_priors(tmp_path, {"z": type(prior)(*maps)})
    photo = load(tmp_path)[-1]
    np.testing.assert_array_equal(photo.mask, np.rot90(MASK, -1))
    np.testing.assert_array_equal(photo.prior.depth, np.rot90(prior.depth, -1))


@pytest.mark.parametrize("stored", [IMAGE, np.rot90(IMAGE)], ids=["on stored pixels", "on upright pixels"])
def test_given_cameras_keep_the_photo_as_it_was_calibrated(tmp_path, stored):
    write_text_model(tmp_path)
    save_picture(tmp_path / "images" / "0000.png", stored, exif=exif_with(6))
    assert_same_views(load(tmp_path).views, VIEWS)


def test_smaller_photos_scale_the_intrinsics(tmp_path):
    write_text_model(tmp_path)
    for view in VIEWS:
        save_picture(tmp_path / "images_4" / f"{view.name}.jpg", view.image[::4, ::4])
    quartered = [replace(view, camera=view.camera.reduced(4)) for view in VIEWS]
    assert_same_cameras(load(tmp_path, images="images_4").views, quartered)


def test_a_cropped_photo_is_refused(tmp_path):
    write_text_model(tmp_path)
    save_picture(tmp_path / "images" / "0001.png", IMAGE[:, :50])
    assert "0001.png is 50x48, but its camera is for 64x48" in refusal(tmp_path)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_reducing_a_large_photo_does_not_shift_it(tmp_path, suffix):
    def ramps(width, height):
        x, y = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
        return 255 * np.dstack([x, y, x])

    write_photos(tmp_path, small_scene())
    save_picture(tmp_path / f"z{suffix}", ramps(257, 193).round().astype(np.uint8), quality=98)
    error = load(tmp_path, max_photo_size=32)[-1].image - ramps(32, 24)
    assert np.abs(error.mean((0, 1))).max() < 0.6


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("length", [0, 30, -200])
def test_a_truncated_photo_is_named(tmp_path, suffix, length):
    write_photos(tmp_path, small_scene())
    path = tmp_path / f"z{suffix}"
    save_picture(path, IMAGE)
    path.write_bytes(path.read_bytes()[:length])
    assert path.name in refusal(tmp_path)


WHITE = MASK.astype(np.uint8) * 255


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("mask/0001.png", MASK),
        ("mask/0001.png", MASK.astype(np.uint8)),
        ("mask/0001.png", MASK.astype(np.uint16) * 65535),
        ("masks/0001.png.png", WHITE),
        ("mask/0001.jpg.png", np.dstack([WHITE * 0, WHITE, WHITE * 0])),
        ("mask/001.png", WHITE.repeat(3, 0).repeat(3, 1)),
        ("mask/1.jpg", WHITE),
        ("mask/0001.png", np.dstack([IMAGE, WHITE])),
        ("mask/0001.png", np.dstack([WHITE, WHITE, WHITE, np.full_like(WHITE, 255)])),
        ("mask/0001.png", IMAGE * MASK[..., None]),
        ("mask/0001.png", (MASK * (1 + np.arange(WIDTH) // 16)).astype(np.uint8)),
        ("images/0001.png", np.dstack([IMAGE, WHITE])),
    ],
)
def test_masks(tmp_path, name, stored):
    write_text_model(tmp_path)
    save_picture(tmp_path / name, stored)
    first, masked, last = load(tmp_path).views
    np.testing.assert_array_equal(masked.mask, MASK)
    assert first.mask is last.mask is None


def test_alpha_beats_a_mask_file_as_in_the_cropped_dtu_download(tmp_path):
    write_text_model(tmp_path)
    for view in VIEWS:
        save_picture(
            tmp_path / "images" / f"{view.name}.png", np.dstack([view.image, view.mask * np.uint8(255)])
        )
        save_picture(tmp_path / "mask" / f"{view.name[1:]}.png", np.pad(view.mask, [(4, 0), (2, 0)]))
    for view, expected in zip(load(tmp_path).views, VIEWS, strict=True):
        np.testing.assert_array_equal(view.mask, expected.mask)


@pytest.mark.parametrize("photo_size", [(1554, 1162), (777, 581), (194, 145)])
def test_a_mask_from_before_a_crop_is_never_stretched(tmp_path, photo_size):
    write_text_model(tmp_path, lens="PINHOLE 1554 1162 2800 2800 777 581")
    for view in VIEWS:
        save_picture(tmp_path / "images" / f"{view.name}.png", Image.new("L", photo_size))
    save_picture(tmp_path / "mask" / "0001.png", Image.new("1", (1600, 1200), 1))
    assert "0001.png is 1600x1200, which is not the shape of its photo (1554x1162)" in refusal(tmp_path)
    save_picture(tmp_path / "mask" / "0001.png", Image.new("1", (1024, 766), 1))
    assert load(tmp_path).views[1].mask.shape == photo_size[::-1]


def test_masks_counted_from_another_number_are_refused(tmp_path):
    write_text_model(tmp_path)
    for number in (1, 2, 3):
        save_picture(tmp_path / "mask" / f"{number:03}.png", MASK)
    assert "numbered unlike the photos" in refusal(tmp_path)


def test_sideways_and_empty_masks(tmp_path, caplog):
    write_text_model(tmp_path)
    save_picture(tmp_path / "mask" / "0000.png", MASK.T)
    assert "0000.png lies sideways" in refusal(tmp_path)
    save_picture(tmp_path / "mask" / "0000.png", np.zeros((HEIGHT, WIDTH), bool))
    load(tmp_path)
    assert "mask of 0000 is empty" in caplog.text
    assert "no mask for 0001, 0002" in caplog.text
