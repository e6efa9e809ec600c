"""Live, recorded and simulated trades, written to the raw table."""
