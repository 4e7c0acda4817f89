"""The exceptions."""


class Error(Exception):
    """The base of tenon's exceptions."""


class FileError(Error, OSError):
    """The system would not read or write a file."""


class ModelError(Error, ValueError):
    """A model or a file is malformed, is ill-typed, or uses what tenon does not support."""


class InputError(Error, ValueError):
    """An input, a name or an option is not one that the model or the call takes."""


class RunError(Error, RuntimeError):
    """A run failed, as when an index is out of range or memory is refused."""


class DeviceError(Error, RuntimeError):
    """The GPU that was asked for is not there, or cannot be used."""


class Cancelled(Error, RuntimeError):
    """A run was stopped by its `Cancel`."""


class InternalError(Error, RuntimeError):
    """A fault in tenon itself, which is worth reporting."""
