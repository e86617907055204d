"""The figures printed in the ILLUME paper (Khindkar et al., WACV 2022). We did not measure them."""

from typing import NamedTuple


class Published(NamedTuple):
    """A row of the paper. Its classes are in the order of the config that it stands beside."""

    table: int
    mean: float
    by_class: tuple[float, ...]


# Config name: the paper's table, and its row with the mean last.
_DETECTION = {
    "source-only_vgg16_cityscapes-to-foggy": (1, "24.4 25.4 32.6 10.8 30.5 9.1 15.2 28.3 22.0"),
    "illume_vgg16_cityscapes-to-foggy": (1, "35.8 45.1 54.3 34.5 49.7 50.3 38.7 42.0 43.8"),
    "oracle_vgg16_cityscapes-to-foggy": (1, "36.2 47.7 53.0 34.7 51.9 41.0 36.8 37.8 42.4"),
    "source-only_vgg16_cityscapes-to-bdd100k": (2, "26.9 16.7 44.7 17.4 22.1 17.1 18.8 23.4"),
    "illume_vgg16_cityscapes-to-bdd100k": (2, "33.2 20.5 47.8 20.8 33.8 24.4 26.7 29.6"),
    "source-only_vgg16_sim10k-to-cityscapes": (3, "34.6 34.6"),
    "illume_vgg16_sim10k-to-cityscapes": (3, "53.1 53.1"),
    "source-only_r101_voc-to-clipart": (
        4,
        "21.9 42.2 22.9 19.0 30.8 43.1 28.9 10.7 27.4 18.1 "
        "13.5 10.3 25.0 50.7 39.0 37.4 6.9 18.1 39.2 34.9 27.0",
    ),
    "illume_r101_voc-to-clipart": (
        4,
        "34.4 58.5 33.3 27.5 37.8 59.9 36.8 25.2 38.9 47.6 "
        "26.2 24.5 21.9 72.4 67.4 47.6 27.4 35.9 51.4 58.4 41.6",
    ),
    "illume-0safm_vgg16_cityscapes-to-foggy": (5, "34.7 45.3 51.9 31.8 47.2 30.6 32.3 38.2 39.0"),
    "illume-1safm_vgg16_cityscapes-to-foggy": (5, "35.6 47.8 52.7 33.7 45.2 40.3 34.5 38.7 41.1"),
    "illume-3safm_vgg16_cityscapes-to-foggy": (5, "35.0 44.8 54.1 33.8 47.9 48.4 38.2 41.6 43.0"),
}
DETECTION = {
    name: Published(table, float(row.split()[-1]), tuple(map(float, row.split()[:-1])))
    for name, (table, row) in _DETECTION.items()
}

OFFICE31_TASKS = (
    "amazon-to-webcam",
    "dslr-to-webcam",
    "webcam-to-dslr",
    "amazon-to-dslr",
    "dslr-to-amazon",
    "webcam-to-amazon",
)
# A config's name up to the task: its row of Table 6, in the order of the tasks.
OFFICE31 = {"illume_r50": Published(6, 91.0, (96.2, 99.4, 99.9, 96.8, 76.4, 77.7))}
