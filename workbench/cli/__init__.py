"""The `workbench` command, its daemon and `init`."""
