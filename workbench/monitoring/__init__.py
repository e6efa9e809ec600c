"""Test failures, `watch` and `status`."""
