"""Built-in policies, candidates in all their forms, and loggers."""
