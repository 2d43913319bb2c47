"""The edge node: one Forecaster behind HTTP, MQTT and Kafka, with a journal."""

from importlib.util import find_spec

from metercast.errors import MissingExtraError

_EXTRAS = {
    "serve": ("fastapi", "uvicorn", "httpx", "prometheus_client"),
    "mqtt": ("paho",),
    "kafka": ("confluent_kafka",),
}


def require(*extras: str) -> None:
    """Say what to install, before anything that needs it is imported."""
    if absent := [extra for extra in extras if not all(map(find_spec, _EXTRAS[extra]))]:
        raise MissingExtraError(
            f"this needs more packages; install them with: pip install 'metercast[{','.join(absent)}]'"
        )
