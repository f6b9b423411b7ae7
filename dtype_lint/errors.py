"""The errors that mean "the check could not be done". The command line exits 2 on each."""


class DtypeLintError(Exception):
    """An expected failure. The message names the input and the cause."""


class SourceError(DtypeLintError):
    """A checkpoint cannot be found, reached or parsed."""


class RuleError(DtypeLintError):
    """A rule file is not valid."""


class UsageError(DtypeLintError):
    """An option, a config file or a baseline is not valid."""
