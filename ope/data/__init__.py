"""A checked log: its schema, its rows in parts and chunks, and the one loop over them."""
