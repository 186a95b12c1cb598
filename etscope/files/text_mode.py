"""Binary files that Windows wrote in text mode, which puts a carriage return before every byte 10."""

REMEDY = 'Have the runner open its files with "wb", and copy them in binary mode.'
_HEAD_BYTES = 32
_TOO_MANY_FOR_CHANCE = 3  # By chance, one line feed in 256 follows a carriage return.


def undo(data: memoryview) -> memoryview | None:
    """Remove the added carriage returns. Return None if text mode cannot have written this, or changed nothing."""
    written = bytes(data)
    if not _added_returns(written):
        return None
    return memoryview(written.replace(b"\r\n", b"\n"))


def is_evident(data: memoryview) -> bool:
    return _added_returns(bytes(data)) >= _TOO_MANY_FOR_CHANCE


def head_without_returns(data: memoryview) -> memoryview:
    """Undo text mode in enough of the start to read a header from."""
    return memoryview(bytes(data[:_HEAD_BYTES]).replace(b"\r\n", b"\n"))


def _added_returns(written: bytes) -> int:
    """Count the carriage returns before line feeds, or return 0 if any line feed lacks one."""
    pairs = written.count(b"\r\n")
    return pairs if pairs == written.count(b"\n") else 0
