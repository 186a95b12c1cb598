"""How etscope and a user's export command talk: the command reports an event, and then serves calls of its Export."""

import io
import pickle
import re
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from .export import LoweringOutcome
from .failures import ExportFailure, describe

ADDRESS = "ETSCOPE_EXPORT_ADDRESS"  # The command's environment variable that says where etscope listens.
KEY = "ETSCOPE_EXPORT_KEY"
FOLDER = "ETSCOPE_EXPORT_FOLDER"
_OWN_PACKAGE = re.compile(r"^etscope[._]lowering\b")  # In the command, this package has the second name.


@dataclass(frozen=True, kw_only=True)
class LoweringReport:
    """The command has made a program, or has failed to."""

    lowering: LoweringOutcome
    folder: str
    has_export: bool  # False if the calls that led to it are not known.


@dataclass(frozen=True, kw_only=True)
class EarlyFailure:
    """The command failed before any lowering."""

    doing: str
    failure: ExportFailure


class Unavailable(Exception):
    """A call of a command's Export failed, or the command has ended."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_OWN_PACKAGE.sub(str(__package__), module), name)


def send(connection: Connection, message: Any) -> None:
    connection.send_bytes(pickle.dumps(message, protocol=4))


def receive(connection: Connection) -> Any:
    return _Unpickler(io.BytesIO(connection.recv_bytes())).load()


def serve(connection: Connection, export: Any) -> None:
    """Answer calls of the Export's methods until etscope hangs up."""
    while True:
        try:
            name, arguments = receive(connection)
        except EOFError:
            return
        try:
            send(connection, (getattr(export, name)(*arguments), None))
        except Exception as error:
            send(connection, (None, describe(error).reason))


class RemoteExport:
    """Stands in for a command's Export. Its methods take only positional arguments."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            try:
                send(self._connection, (name, arguments))
                result, problem = receive(self._connection)
            except (EOFError, OSError):
                raise Unavailable("the command has ended") from None
            if problem:
                raise Unavailable(problem)
            return result

        return call
