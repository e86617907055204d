"""Finding image files, and turning any of them into upright 8-bit BGR pixels."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from mmillume.errors import UserError

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
)
MAX_PIXELS = 150_000_000

# EXIF orientation -> what shows the stored pixels upright: transpose, then flip x, then flip y.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Header(NamedTuple):
    """What a file says before it is decoded. The size is that of the upright image."""

    width: int
    height: int
    orientation: int  # the EXIF turn that decoded pixels still need
    deep: bool  # more than 8 bits a channel
    premultiplied: bool  # decoded colours come multiplied by alpha


def find_files(folder: str | Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
    """Return the sorted relative paths under ``folder``, following links and skipping strays."""
    if not os.path.isdir(folder):
        raise UserError(f"{folder} is not a folder. Check the path.")
    found: list[str] = []
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in ("__MACOSX", "@eaDir"))
        prefix = "" if parent == os.fspath(folder) else os.path.relpath(parent, folder) + os.sep
        found += (prefix + f for f in files if f[0] != "." and f.lower().endswith(suffixes))
    return sorted(found)


def read_header(path: str | Path) -> Header:
    """Read an image's header without decoding it, and refuse an image that is too large."""
    too_large = (
        f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it or cut it up."
    )
    try:
        # Pillow warns about large images and damaged EXIF data.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path) as image:
                width, height = image.size
                deep = image.mode[0] in "IF" or any(";16" in str(t[3]) for t in image.tile[:1])
                deep = deep and image.format != "BMP"  # there, 16 bits hold all three channels
                # The base method, as PNG's own would decode the whole file in search of EXIF.
                orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
                tiff = image.format == "TIFF"
                if tiff:  # Pillow's versions disagree on whether a TIFF's size is the upright one
                    tags = image.tag_v2  # type: ignore[attr-defined]
                    width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except FileNotFoundError:
        raise UserError(f"The image {path} is missing. Restore it, or correct the path.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"Cannot read the image {path} ({error}). Replace or remove it.") from None
    if width * height > MAX_PIXELS:
        raise UserError(too_large)
    orientation = orientation if orientation in TURNS else 1
    if TURNS[orientation][0]:
        width, height = height, width
    # OpenCV turns a TIFF as it decodes it, and applies an 8-bit one's alpha.
    return Header(width, height, 1 if tiff else orientation, deep, tiff and not deep)


def read_headers(paths: Iterable[str]) -> np.ndarray:
    """Return (N, 5) integers, one ``Header`` a row. An error counts all the files that fail."""
    headers, problems = [], []
    for path in paths:
        try:
            headers.append(read_header(path))
        except UserError as error:
            problems.append(str(error))
    raise_problems(problems)
    return np.array(headers, np.int32)


def raise_problems(problems: list[str]) -> None:
    """Raise one error for the images that failed, if any did."""
    more = [f"... and {len(problems) - 10:,} more images."] if len(problems) > 10 else []
    if problems:
        raise UserError("\n".join(problems[:10] + more))


def decode(path: str | Path) -> np.ndarray:
    """Return the pixels as stored, like ``LoadImageFromFile(color_type='unchanged')``."""
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except (OSError, cv2.error):
        pixels = None
    if pixels is None:
        raise UserError(f"Cannot decode the image {path}. Replace or remove it.")
    return pixels


def read_image(path: str | Path, intensity_range: Sequence[float] | None = None) -> np.ndarray:
    """Return a file as upright uint8 BGR (H, W, 3) at full size."""
    header = read_header(path)
    return to_bgr(decode(path), header, intensity_range)


def to_bgr(
    pixels: np.ndarray, header: Header | None = None, intensity_range: Sequence[float] | None = None
) -> np.ndarray:
    """Turn decoded grey, BGR or BGRA pixels of any depth into upright uint8 BGR (H, W, 3).

    ``header`` is that of their file, if they have one.
    ``intensity_range`` gives the values that become 0 and 255 in an image of more than 8 bits.
    Without it, such an image is scaled by its own range. Transparent parts become white.
    """
    pixels = np.atleast_3d(pixels)
    alpha = None
    if pixels.shape[2] in (2, 4):
        opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
        pixels, alpha = pixels[..., :-1], pixels[..., -1:] / np.float32(opaque)
    if pixels.dtype != np.uint8:
        low, high = intensity_range or measure_range([pixels])
        scaled = (np.nan_to_num(pixels.astype(np.float32)) - low) * (255 / (high - low))
        pixels = np.rint(scaled.clip(0, 255)).astype(np.uint8)
    if alpha is not None and alpha.min() < 1:
        colour = pixels if header and header.premultiplied else pixels * alpha
        pixels = np.rint(colour + 255 * (1 - alpha)).clip(0, 255).astype(np.uint8)
    transpose, flip_x, flip_y = TURNS[header.orientation if header else 1]
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    pixels = np.ascontiguousarray(pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1])
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.shape[2] == 1 else pixels


def measure_range(images: Iterable[np.ndarray]) -> tuple[float, float]:
    """Return one intensity range for decoded images of more than 8 bits.

    It is the sensor's whole range, such as (0, 4095), if the values span a quarter of that.
    Otherwise, as in thermal images, it is the span of all but the outer 0.05% at each end.
    """
    samples = []
    for image in images:
        step = max(1, min(image.shape[:2]) // 200)
        samples.append(np.atleast_3d(image)[::step, ::step, :3].ravel())
    values = np.concatenate(samples)
    values = np.nan_to_num(values, posinf=0, neginf=0)
    low, high = np.quantile(values, [0.0005, 0.9995], method="nearest").tolist()
    if values.dtype.kind in "iu" and low >= 0:
        full = next(2**bits - 1 for bits in range(8, 66, 2) if high < 2**bits)
        if high - low >= full / 4 or high == low:
            return 0, full
    return low, high if high > low else low + 1
