import pytest

from metercast.evaluation.inspection import summarise
from metercast.readings import survey


@pytest.fixture
def write(tmp_path):
    """Save lines, text or bytes as a file."""

    def save(content, name="data.csv", encoding="utf-8"):
        if not isinstance(content, str | bytes):
            content = "".join(f"{line}\n" for line in content)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def look(write):
    """What `inspect` would report of some lines."""
    return lambda content, **options: summarise(survey(write(content), **options))
