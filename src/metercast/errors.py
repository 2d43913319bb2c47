"""The exceptions that metercast raises. Each message is one line: the cause, then the fix."""


class MetercastError(Exception):
    """Base of every error that metercast raises on purpose."""


class InputError(MetercastError, ValueError):
    """A file, table or setting cannot be used as given."""


class StateError(MetercastError):
    """Saved state is absent, damaged or from a newer release, or cannot be written."""


class MissingExtraError(MetercastError, ImportError):
    """An optional part of metercast is not installed."""
