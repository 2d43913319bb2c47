"""Per-meter history, the calendar and the weather, and the features made from them."""
