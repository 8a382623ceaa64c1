"""Everything that bevperc raises on purpose. Each message says how to mend the cause."""


class BevpercError(Exception):
    """The base of all errors that a user can mend."""


class ConfigError(BevpercError):
    """A config or option is missing, malformed or contradictory."""


class CheckpointError(BevpercError):
    """A checkpoint cannot be fetched or read, or does not fit its config."""


class BundleError(BevpercError):
    """A bundle is missing or damaged, or cannot be written."""


class BackendError(BevpercError):
    """A backend is unavailable, or failed to build or run a stage."""


class FrameError(BevpercError):
    """A frame does not fit the model. The stream's state is untouched."""


class CapacityError(FrameError):
    """A frame needs more room than the bundle was exported with."""


class OutputError(BevpercError):
    """A stage gave NaN or infinity. The stream's state is untouched."""


class DatasetError(BevpercError):
    """A dataset is missing, damaged or has no such part."""


class DamagedFileError(DatasetError):
    """One sensor's file for one moment is absent, cut short or corrupt."""
