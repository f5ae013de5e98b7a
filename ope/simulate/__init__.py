"""Simulated worlds whose policy values are known exactly."""
