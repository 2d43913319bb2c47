"""What a node failure would cost: nodes, drifts, stand-ins and outages, simulated on real meters."""
