"""What the package raises and warns of."""


class Error(Exception):
    """Any failure. If an op is the cause, the message has the model's line of Python."""


class InvalidInputError(Error, ValueError):
    """A file, graph or argument is malformed."""


class UnsupportedError(Error):
    """The input is valid, but the MLX delegate cannot run it correctly."""


class LimitError(Error):
    """The input is over a limit of the compiler or of the runtime."""


class FileError(Error, OSError):
    """Reading, writing or downloading failed."""


class MismatchError(Error):
    """`verify` found an output that differs from eager PyTorch's."""


class InternalError(Error):
    """A bug in aten-mlx."""


class CompileWarning(UserWarning):
    """Something that the compiler chose or left out, and that the user should know."""
