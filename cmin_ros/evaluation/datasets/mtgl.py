"""Reader of MTGL40-5. Its authors document only the directories, so file name and label formats are assumed."""

import logging
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmin_ros.common.files import read_text
from cmin_ros.errors import InputError
from cmin_ros.geometry.position import EastNorth, LatLon

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MtglLocation:
    """The patches of one key image (query) and of its original image (support).

    Patch centers are relative to the center that the two images share, in patch sides.
    """

    name: str
    query_centers: dict[Path, EastNorth]
    support_centers: dict[Path, EastNorth]
    bounds: tuple[float, ...]  # west, north, east, south of the original image, in degrees; empty if unknown

    def to_lat_lon(self, point: EastNorth) -> LatLon:
        """Convert a point in patch sides. `bounds` must be known."""
        west, north, east, south = self.bounds
        centers = np.array(list(self.support_centers.values()), complex)
        return LatLon(
            (north + south) / 2 + point.north / (np.ptp(centers.imag) + 1) * (north - south),
            (west + east) / 2 + point.east / (np.ptp(centers.real) + 1) * (east - west),
        )


def read_mtgl(root: Path, query_year: int, support_year: int) -> tuple[list[MtglLocation], int]:
    """Return the readable locations, and the number of skipped ones."""
    locations, skipped_count = [], 0
    for directory in sorted({path.parent for name in ("query", "support") for path in root.glob(f"*/{name}")}):
        try:
            locations.append(
                MtglLocation(
                    directory.name,
                    _read_patch_centers(directory / "query" / str(query_year)),
                    _read_patch_centers(directory / "support" / str(support_year)),
                    _read_bounds(directory / "label.txt"),
                )
            )
        except InputError as error:
            _log.warning("Skipped %s. %s", directory.name, error)
            skipped_count += 1
    if not locations:
        raise InputError(
            f"{root} is not MTGL40-5 with years {query_year} and {support_year}: "
            "expected locations that each contain query/{0..4}/*.jpg, support/{0..4}/*.jpg and label.txt."
        )
    return locations, skipped_count


def _read_patch_centers(directory: Path) -> dict[Path, EastNorth]:
    """Parse file names that end in a row and a column, or in a row-major index into a square grid."""
    paths = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() == ".jpg")
    name_numbers = [list(map(int, re.findall(r"\d{1,9}", path.stem)))[-2:] for path in paths]
    if len(set(map(len, name_numbers))) != 1 or not name_numbers[0]:
        raise InputError(f"Expected patches named ROW_COLUMN.jpg or NUMBER.jpg in {directory}.")
    numbers = np.array(name_numbers)
    if len(np.unique(numbers[:, :-1])) > 1:
        rows, columns = (np.unique(values, return_inverse=True)[1] for values in numbers.T)
    else:
        indices = numbers[:, -1] - numbers[:, -1].min()
        grid_size = math.isqrt(indices.max() + 1)
        if grid_size**2 != indices.max() + 1:
            raise InputError(f"The {indices.max() + 1} patch indices in {directory} do not form a square grid.")
        rows, columns = np.divmod(indices, grid_size)
    return dict(zip(paths, map(EastNorth, columns - columns.max() / 2, rows.max() / 2 - rows), strict=True))


def _read_bounds(path: Path) -> tuple[float, ...]:
    """Parse the first four decimal numbers as longitude and latitude of two opposite corners."""
    numbers = list(map(float, re.findall(r"-?\d+\.\d+", read_text(path, 1 << 16))))[:4]
    lons, lats = sorted(numbers[::2]), sorted(numbers[1::2])
    if len(numbers) < 4 or max(map(abs, lats)) > 90 or not all(0 < high - low < 1 for low, high in (lons, lats)):
        _log.warning("No coordinate error for %s: expected longitude and latitude of two opposite corners.", path)
        return ()
    return lons[0], lats[1], lons[1], lats[0]
