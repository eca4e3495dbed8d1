"""The largest inputs that Calluna takes. docs/limits.md lists them for users."""

MAX_CLASSES = 250
MAX_CLASS_CODE = 65_534
MAX_BANDS = 1_000
MAX_LIDAR_BANDS = 32
MAX_IMAGE_FILES = 1_000
MAX_IMAGES = 32  # flights or sites in one training
MAX_FEATURES = 500_000
MAX_SIEVED_PATCHES = 5_000_000
MAX_CHIPS = 500_000
MAX_WINDOW = 640
MAX_MODEL_BYTES = 4_000_000_000
MAX_POINT_ERROR = 100  # metres
