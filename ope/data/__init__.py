"""A checked log: its schema, its rows as a lazy frame, and the one loop over them."""
