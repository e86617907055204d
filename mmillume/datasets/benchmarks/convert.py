"""Convert one benchmark, and account for what was found."""

import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mmillume.datasets.benchmarks import bdd100k, cityscapes, kitti, voc
from mmillume.datasets.benchmarks.split import Split, write_split
from mmillume.errors import UserError
from mmillume.outputs import check_folder
from mmillume.paths import atomic_write

READERS: dict[str, Callable[..., list[Split]]] = {
    "cityscapes": cityscapes.read_cityscapes,
    "foggy": cityscapes.read_foggy,
    "sim10k": voc.read_sim10k,
    "bdd100k": bdd100k.read_bdd100k,
    "voc": voc.read_voc,
    "clipart": voc.read_clipart,
    "watercolor": voc.read_watercolor,
    "kitti": kitti.read_kitti,
}
_SHOWN = 5  # how many notes and missing files the summary shows


def prepare(name: str, root: Path, out: Path, **options: str | None) -> str:
    """Convert the download in ``root`` into ``out``, and return a summary to print.

    ``out`` gets labels and an image list for each split, and ``images``, a link to ``root``. So the
    configs find a download wherever it is, and nothing in it is copied or changed.
    """
    link = out / "images"
    _check_out(out)
    splits = READERS[name](root, **options)
    for split in splits:
        if not split.pictures:
            reasons = "".join(f"\n  {reason}" for reason in split.missing[:_SHOWN])
            raise UserError(f"{root} has no usable image of the {split.name} split.{reasons}")

    out.mkdir(parents=True, exist_ok=True)
    target = root.resolve()
    # Where the two are neighbours, a relative link lets them move together.
    if target.is_relative_to(out.resolve().parent.parent):
        target = Path(os.path.relpath(target, out.resolve()))
    link.unlink(missing_ok=True)
    _link_folder(link, target)

    for split in splits:
        write_split(split, out)
        _missing_file(split, out).unlink(missing_ok=True)
        if split.missing:
            with atomic_write(_missing_file(split, out)) as path:
                path.write_text("\n".join(split.missing) + "\n", encoding="utf-8")
    return "\n".join([*(_summarise(split, out) for split in splits), f"Wrote {out}."])


def _check_out(out: Path) -> None:
    """Refuse, before the long work, a folder that has others' files in the way or takes no link."""
    check_folder(out)
    for path in sorted(out.glob("*")):
        if path.name == "images":
            ours = path.resolve() != out.resolve() / "images"  # a link, of either kind
        elif re.fullmatch(r"(train|val|trainval|test|all)(_all|_[\d.]+)?\.(json|txt)", path.name):
            ours = _is_converted(path.with_suffix(".json"))
        else:
            continue
        if not ours:
            raise UserError(f"{path} is in the way, and is not ours. Choose another --out.")
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".link-", dir=nearest) as trial:
        Path(trial, "folder").mkdir()
        try:
            _link_folder(Path(trial, "link"), Path("folder"))
        except OSError as error:
            raise UserError(
                f"Cannot make a link to the download in {out} ({error.strerror}). Work on a disk "
                "that has links, such as NTFS or ext4; the download may stay where it is."
            ) from None


def _is_converted(labels: Path) -> bool:
    with suppress(OSError), labels.open("rb") as file:
        return b'"published_images"' in file.read(40)
    return False


def _link_folder(link: Path, target: Path) -> None:
    if sys.platform == "win32":  # a symbolic link needs a privilege there, and a junction none
        import _winapi

        _winapi.CreateJunction(str((link.parent / target).resolve()), str(link))
    else:
        link.symlink_to(target, target_is_directory=True)


def _missing_file(split: Split, out: Path) -> Path:
    return out / f"{split.name}.missing.txt"


def _summarise(split: Split, out: Path) -> str:
    boxes = [box for picture in split.pictures for box in picture.boxes]
    counts = Counter(box.name for box in boxes)
    lines = [
        f"{split.name}: {len(split.pictures):,} images (published: {split.published:,}), "
        f"{sum(not picture.boxes for picture in split.pictures):,} without objects",
        f"{len(boxes):,} boxes, of which {sum(box.crowd for box in boxes):,} crowd and "
        f"{sum(box.difficult for box in boxes):,} difficult",
        ", ".join(f"{name} {counts[name]:,}" for name in split.classes),
        *split.notes[:_SHOWN],
    ]
    if len(split.notes) > _SHOWN:
        lines.append(f"and {len(split.notes) - _SHOWN:,} more such notes")
    if split.missing:
        lines.append(f"WARNING: left out {len(split.missing):,} ({_missing_file(split, out)}):")
        lines += [f"  {reason}" for reason in split.missing[:_SHOWN]]
    if len(split.pictures) != split.published:
        lines.append("WARNING: this is not the published set, so scores will not be comparable.")
    return "\n  ".join(lines)
