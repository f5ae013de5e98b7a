"""COPE: evaluate and learn in one domain with the help of logs from similar ones."""
