"""The errors that etscope raises on purpose."""


class EtscopeError(Exception):
    """Bad input or usage. The message names the subject (usually a file), the cause and the remedy."""

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        super().__init__(str(subject), cause, remedy)
        self.subject = str(subject)
        self.cause = cause
        self.remedy = remedy
        self.details: list[str] = []  # Further lines, such as code to paste.

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        return [f"{self.subject}: {self.cause.rstrip('.')}. {self.remedy}".rstrip(), *self.details]

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through etscope's own code."""
        lines = f"{type(self).__name__}: {self}".split("\n")
        return ["".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line) for line in lines]


class FormatError(EtscopeError):
    """A file is missing, damaged, of the wrong kind or over a limit."""


class MismatchError(EtscopeError):
    """Files that are each sound do not belong together."""


class UsageError(EtscopeError):
    """An argument or option is wrong, or something that the job needs was not given."""


class ExportError(EtscopeError):
    """A model cannot be turned into a program."""


class ExecutionError(EtscopeError):
    """A program cannot be loaded or run."""


class Damage(ValueError):
    """Raised deep inside a decoder, which does not know the file's name; its caller makes a FormatError of it."""
