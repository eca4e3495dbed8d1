"""What a model was trained to read."""

from dataclasses import dataclass

# These are set by judgement.
COARSE_METRES = 0.4  # pixels of this size or more show no texture of plants
FEW_BANDS = 16  # a camera has up to this many; more make a cube
WHITE_PERCENTILE = 99.9  # of an image's values; leaves out glints


@dataclass(frozen=True)
class Sensor:
    bands: int
    lidar_bands: int = 0
    wavelengths: tuple[float, ...] | None = None  # nm
    bad_bands: tuple[int, ...] = ()
    pixel_size: tuple[float, ...] | None = None  # width and height in metres
    data_type: str | None = None
    full_scale: float | None = None  # white, in an RGB image
    bright_level: float | None = None  # the 99th percentile of the image's values
    lidar_relative: tuple[bool, ...] = ()  # which LiDAR bands have the local ground taken off
    lidar_top: tuple[float, ...] = ()
    # The next seven are empty in a model of format 1.
    band_names: tuple[str, ...] = ()  # empty for a band without one
    band_positions: tuple[int, ...] = ()  # where each band lay among the file's, counted from 0
    file_bands: int = 0  # how many the file had, alpha aside
    band_levels: tuple[float, ...] = ()  # the mean of each band of a camera
    dark_level: float | None = None  # the 5th percentile of the pixels' brightness
    lidar_levels: tuple[float, ...] = ()  # two for each band: its median and 95th percentile
    lidar_open: tuple[bool, ...] = ()  # which showed the ground everywhere, at zero
    flight_date: str | None = None
    coarse: bool = False  # for imagery without a CRS: its own units suggest pixels of 40 cm or more

    @property
    def channels(self) -> int:
        return self.bands + self.lidar_bands

    @property
    def is_cube(self) -> bool:
        return self.bands > FEW_BANDS

    @property
    def shows_texture(self) -> bool:
        """Whether plants span enough pixels for their texture to say more than their spectrum."""
        fine = max(self.pixel_size) < COARSE_METRES if self.pixel_size else not self.coarse
        return 1 <= self.bands <= FEW_BANDS and fine
