"""Is it safe to ship? The error budget, the certificate, the decision and the plan."""
