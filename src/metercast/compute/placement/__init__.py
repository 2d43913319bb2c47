"""Where each layer runs: device profiles, the scheduler and split pipelines (Kim, Lee and Youn, section V)."""
