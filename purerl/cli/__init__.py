"""The `purerl` command."""
