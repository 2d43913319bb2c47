"""Layer lists from the literature."""

from metercast.compute.layers import LSTM, Architecture, Conv1D, Dense, MaxPool, ReLU

# Kim, Lee and Youn's forecaster: 36 readings in, the next one out. They give its 24,267 parameters
# but not its layer sizes, so these sizes are chosen to match that count.
CNN_LSTM = Architecture(
    (36, 1),
    (
        *(Conv1D(64, 2), ReLU(), MaxPool(2)),
        *(Conv1D(64, 2), ReLU(), MaxPool(2)),
        LSTM(32),
        *(Dense(100), ReLU(), Dense(1), Dense(1)),
    ),
)
