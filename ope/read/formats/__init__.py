"""Sources and file formats, each turned into batches of unchecked rows."""
