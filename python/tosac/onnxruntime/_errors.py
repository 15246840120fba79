"""ONNX Runtime's exceptions. As there, none derives from another."""


class Fail(Exception):
    """The model cannot run on these inputs, or a run stopped."""


class InvalidArgument(Exception):
    """An input's name, type or shape does not fit the model, or an index in it is out of range."""


class NoSuchFile(Exception):
    """The model's file cannot be read."""


class InvalidProtobuf(Exception):
    """The file is not an ONNX model."""


class InvalidGraph(Exception):
    """The model breaks a rule of ONNX, or a limit of tosac."""


class NotImplemented(Exception):
    """The model needs something that tosac lacks."""


class RuntimeException(Exception):
    """Never raised; programs name it when they catch errors."""


class EngineError(Exception):
    """Never raised."""


class EPFail(Exception):
    """Never raised."""


class NoModel(Exception):
    """Never raised."""


class NotFound(Exception):
    """Never raised."""
