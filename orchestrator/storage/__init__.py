"""Stored files: atomic writes, the workspace's paths and records, leases and disk limits."""
