"""Configs in files and flags, and as stored data."""
