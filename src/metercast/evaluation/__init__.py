"""How good the forecasts are: backtests, baselines, scores and reports."""
