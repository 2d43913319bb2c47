"""What a node refuses, and the errors that tell a sender to come back later."""

from datetime import timedelta

from metercast.errors import MetercastError

BODY_BYTES = 32 * 2**20
BODY_SECONDS = 120
BYTES_IN_FLIGHT = 2 * BODY_BYTES
REQUESTS_IN_FLIGHT = 512
ROWS = 1_000_000  # in one request
MESSAGE_BYTES = 2**20
ID_BYTES = 200
FUTURE = timedelta(days=1)
TABLE_ROWS = 6_000_000  # in one Parquet or Arrow answer
FLEET_REQUESTS = 4  # requests at once whose work grows with the fleet


class TooLargeError(MetercastError):
    """A request is past a stated limit of size."""


class BusyError(MetercastError):
    """The node has all the work that it can hold. Nothing was stored."""


class UnavailableError(MetercastError):
    """The node cannot write to its disk, or is stopping. Nothing was stored."""
