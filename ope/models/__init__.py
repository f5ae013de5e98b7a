"""Reward models, their inputs, cross-fitting, and the check for leaks."""
