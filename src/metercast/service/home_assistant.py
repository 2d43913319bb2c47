"""MQTT discovery, which makes a meter's forecast appear in Home Assistant as two sensors."""

import hashlib
import json
from collections.abc import Iterator

_SENSORS = {
    "next": ("Forecast for this interval", "value_json.points[0].mean"),
    "day": ("Forecast for 24 hours", "value_json.points | sum(attribute='mean')"),
}


def discovery(prefix: str, meter: str, state_topic: str) -> Iterator[tuple[str, bytes]]:
    """Each sensor's topic and configuration. Such topics allow only letters and digits, so the id is hashed."""
    device = f"metercast_{hashlib.blake2b(meter.encode(), digest_size=8).hexdigest()}"
    for sensor, (name, value) in _SENSORS.items():
        configuration = {
            "name": name,
            "unique_id": f"{device}_{sensor}",
            "state_topic": state_topic,
            "value_template": f"{{{{ ({value}) | round(3) }}}}",
            "device_class": "energy",
            "unit_of_measurement": "kWh",
            "device": {"identifiers": [device], "name": meter, "manufacturer": "metercast"},
        }
        if sensor == "day":
            configuration["json_attributes_topic"] = state_topic
        yield f"{prefix}/sensor/{device}/{sensor}/config", json.dumps(configuration).encode()
