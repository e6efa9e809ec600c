"""Working on one model: its file, its CTEs, its YAML, and where a run spent its time."""
