"""Finding image files, and turning any of them into upright 8-bit BGR pixels."""

import io
import os
import struct
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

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
    ".avif",
    ".ppm",
    ".pgm",
)
UNSUPPORTED_SUFFIXES = (".dcm", ".dng", ".exr", ".gif", ".heic", ".heif", ".jp2", ".jxl")
MAX_PIXELS = 150_000_000
DRAWN = ".mmillume-drawn"  # this file marks a folder of pictures with boxes drawn on them

# What a decoded fourth channel is: alpha, alpha that the colours come multiplied by, or a band.
ALPHA, PREMULTIPLIED, BAND = 0, 1, 2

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
    fourth: int  # ALPHA, PREMULTIPLIED or BAND


def find_files(folder: str | Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
    """Return the sorted relative paths under ``folder``, following links.

    Hidden files, archivers' strays and pictures that ``detect`` drew are skipped.
    """
    if not os.path.isdir(folder):
        raise UserError(f"{folder} is not a folder. Check the path.")
    refuse_drawn(folder)
    found: list[str] = []
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or _is_drawn(Path(real)):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in ("__MACOSX", "@eaDir"))
        prefix = "" if parent == os.fspath(folder) else os.path.relpath(parent, folder) + os.sep
        found += (prefix + f for f in files if f[0] != "." and f.lower().endswith(suffixes))
    return sorted(found)


def mark_drawn(folder: str | Path) -> None:
    """Keep all that is put in ``folder`` from being read as input."""
    os.makedirs(folder, exist_ok=True)
    Path(folder, DRAWN).touch()


def drawn_folder(folder: str | Path) -> Path | None:
    """Return the folder of drawn pictures that ``folder`` is or lies in, if any."""
    real = Path(os.path.realpath(folder))
    return next(filter(_is_drawn, (real, *real.parents)), None)


def refuse_drawn(folder: str | Path) -> None:
    if drawn := drawn_folder(folder):
        raise UserError(f"{drawn} holds pictures that `detect` drew on. Give the original images.")


def _is_drawn(folder: Path) -> bool:
    """Earlier releases left no mark, but their two result files lie beside the pictures."""
    results = (folder.parent / name for name in ("results.json", "images.json"))
    unmarked = folder.name == "pictures" and all(map(os.path.isfile, results))
    return unmarked or os.path.isfile(folder / DRAWN)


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
                tiff, fourth = image.format == "TIFF", ALPHA
                if tiff:  # Pillow's versions disagree on whether a TIFF's size is the upright one
                    tags = image.tag_v2  # type: ignore[attr-defined]
                    width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
                    deep = deep or max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
                    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
                    if deep and bands > 1 and tags.get(ExifTags.Base.PlanarConfiguration) == 2:
                        raise UnidentifiedImageError  # OpenCV would mix up the bands
                    # OpenCV applies an 8-bit TIFF's alpha as it decodes it.
                    fourth = ALPHA if deep else PREMULTIPLIED
                    if tags.get(ExifTags.Base.ExtraSamples, (0,))[0] == 0:
                        fourth = BAND
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except FileNotFoundError:
        raise UserError(f"The image {path} is missing. Restore it, or correct the path.") from None
    except (OSError, ValueError, SyntaxError) as error:
        with suppress(OSError), open(path, "rb") as file:
            if (bands := _count_bands(file)) > 1 and isinstance(error, UnidentifiedImageError):
                raise UserError(
                    f"Cannot read {path}, a TIFF with {bands} bands of a kind that is not "
                    "supported. Save one band, or three as interleaved 8-bit or 16-bit RGB."
                ) from None
        raise UserError(f"Cannot read the image {path} ({error}). Replace or remove it.") from None
    if width * height > MAX_PIXELS:
        raise UserError(too_large)
    orientation = orientation if orientation in TURNS else 1
    if TURNS[orientation][0]:
        width, height = height, width
    # A TIFF is turned as it is decoded.
    return Header(width, height, 1 if tiff else orientation, deep, fourth)


def _count_bands(file: BinaryIO) -> int:
    """Return the number of bands in a TIFF, even one that Pillow cannot open, or else 0."""
    start = file.read(16)
    if start[:4] in TiffImagePlugin.PREFIXES:
        with suppress(OSError, ValueError, OverflowError, struct.error):
            tags = TiffImagePlugin.ImageFileDirectory_v2(start if start[2] == 43 else start[:8])
            file.seek(tags.next)
            tags.load(file)
            return tags.get(ExifTags.Base.SamplesPerPixel, 1)
    return 0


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
        content = Path(path).read_bytes()
        if _needs_pillow(content):
            return _decode_rgb(content)
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None and content.startswith(b"\xff\xd8"):
            # Some cameras leave out a JPEG's end marker. If no more than that is lost, it makes
            # no difference what comes before the marker.
            pixels, padded = (_decode_rgb(content + pad + b"\xff\xd9") for pad in (b"", b"U" * 64))
            pixels = pixels if np.array_equal(pixels, padded) else None
    except (OSError, ValueError, SyntaxError, RuntimeError, cv2.error):
        pixels = None
    if pixels is None:
        raise UserError(
            f"Cannot decode the image {path}: it is truncated or damaged. Replace or remove it."
        )
    return pixels


def _needs_pillow(content: bytes) -> bool:
    """OpenCV reads no TIFF of over four bands, and only some of its builds read AVIF."""
    return content[4:8] == b"ftyp" or _count_bands(io.BytesIO(content)) > 4


def _decode_rgb(content: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(content)) as image:
        if image.mode == "RGBA":
            return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGBA2BGRA)
        return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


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
    if header and header.fourth == BAND:
        pixels = pixels[..., :3]
    elif pixels.shape[2] in (2, 4):
        opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
        pixels, alpha = pixels[..., :-1], pixels[..., -1:] / np.float32(opaque)
    if pixels.dtype != np.uint8:
        low, high = intensity_range or measure_range([pixels])
        scaled = (np.nan_to_num(pixels.astype(np.float32)) - low) * (255 / (high - low))
        pixels = np.rint(scaled.clip(0, 255)).astype(np.uint8)
    if alpha is not None and alpha.min() < 1:
        colour = pixels if header and header.fourth == PREMULTIPLIED else pixels * alpha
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
