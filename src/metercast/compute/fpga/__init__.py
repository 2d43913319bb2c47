"""A fixed-point inference engine for FPGAs: its gateware, its host driver and its simulator."""
