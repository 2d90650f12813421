"""The errors that users are meant to see. Each message names the cause and the way out."""


class SpikefoldError(Exception):
    """The base class of these errors. The command line prints them without a traceback."""


class OptionError(SpikefoldError, ValueError):
    """An argument is outside its legal range."""


class ModelError(SpikefoldError, ValueError):
    """A model cannot be read or represented."""


class DataError(SpikefoldError, ValueError):
    """Samples or labels cannot be read, or do not suit the network."""


class PoorResultError(SpikefoldError):
    """The integer network is too much worse than its float model, at every allowed width."""


class FormatError(SpikefoldError, ValueError):
    """A network, design or board file is missing, damaged or too new."""


class OutputError(SpikefoldError):
    """A result cannot be written where it was asked for."""


class CapacityError(SpikefoldError):
    """A network does not fit a core or a board."""


class ToolError(SpikefoldError):
    """An outside program is missing or failed."""


class LinkError(SpikefoldError):
    """A device does not answer, or answers wrongly."""


class VerificationError(SpikefoldError):
    """The RTL differs from the golden model."""


def summarise(error: BaseException) -> str:
    """Shorten an error from the user's code or a library to one sentence that can be quoted."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".rstrip(": .") + "."
