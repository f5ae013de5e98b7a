"""`python -m ope` is the `ope` command."""

from ope.cli import main

if __name__ == "__main__":
    main()
