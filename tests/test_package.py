import metercast


def test_the_public_names():
    names = "Forecaster InputError MetercastError MissingExtraError StateError backtest read read_weather"
    assert dir(metercast) == names.split()
    assert all(getattr(metercast, name).__name__ == name for name in dir(metercast))
