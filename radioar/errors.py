"""The errors that a caller can act on. Each message names the cause and the remedy."""


class RadioARError(Exception):
    """Base of every error that this project raises on purpose."""


class InputError(RadioARError, ValueError):
    """A scene, transmitter, checkpoint, data folder or option cannot be used as given."""


class PlanError(RadioARError):
    """A plan file is missing, damaged or from a newer release."""


class BackendError(RadioARError, RuntimeError):
    """A back end is unavailable, failed, or gave a wrong answer."""
