class Error(RuntimeError):
    """Every failure. The message names the op, the argument, what was expected and what was given.

    `code` is the name of a C++ `ErrorCode`, such as "invalid_argument" or "invalid_data".
    """

    __module__ = "rowjit"

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code
