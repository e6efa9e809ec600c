"""The write lock, journal, checkpoints, rebuild guard and `reconcile`."""
