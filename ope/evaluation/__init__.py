"""From a log to sums to a table: estimates, intervals and diagnostics."""
