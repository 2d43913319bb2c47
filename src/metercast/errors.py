"""The exceptions that metercast raises. Each message is one line: the cause, then the fix."""


class MetercastError(Exception):
    """Base of every error that metercast raises on purpose."""


class InputError(MetercastError, ValueError):
    """A file, table or setting cannot be used as given."""


class UnknownMeterError(InputError):
    """No reading of a meter is held."""

    def __str__(self) -> str:
        return f"there is no reading of meter {self.args[0]!r}; check its id"


class StateError(MetercastError):
    """Saved state is absent, damaged or from a newer release, or cannot be written."""


class MissingExtraError(MetercastError, ImportError):
    """An optional part of metercast is not installed."""
