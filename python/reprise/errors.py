"""One exception for each status of the C API. Its text is the library's message."""


class Error(RuntimeError):
    """The base of them all."""


class InvalidArgumentError(Error, ValueError):
    """The call itself is wrong."""


class InvalidModelError(Error, ValueError):
    """The file breaks the ONNX standard."""


class UnsupportedError(Error):
    """A valid model that this version cannot run."""


class BadRequestError(Error, ValueError):
    """These inputs do not suit the model, which stays usable."""


class NotPreparedError(BadRequestError):
    """`strict_shapes` is on, and these shapes were not prepared."""


class OutOfMemoryError(Error, MemoryError):
    """Of the host, the device or a pool. Smaller requests may work."""


class NoDeviceError(Error):
    """The device, or a library that it needs, is missing."""


class DeviceLostError(Error):
    """The GPU's context is broken, and the process must be restarted."""


class CancelledError(Error):
    """The request was stopped before its end."""


class FileError(Error, OSError):
    """A file is missing or cannot be read."""


_BY_STATUS: dict[int, type[Error]] = {
    2: InvalidArgumentError,
    3: InvalidModelError,
    4: UnsupportedError,
    5: BadRequestError,
    6: NotPreparedError,
    7: OutOfMemoryError,
    8: NoDeviceError,
    9: DeviceLostError,
    10: CancelledError,
    11: FileError,
}


def _for_status(status: int) -> type[Error]:
    return _BY_STATUS.get(status, Error)
