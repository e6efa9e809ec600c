"""VWAP and slippage, computed in ClickHouse."""
