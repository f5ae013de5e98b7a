"""The `ope` command. Nothing numerical is imported until there is work to do.

`parsing` turns words into settings, `commands` answers them, `output` prints the answer, and
`running` sees that every way of ending has its status and leaves nothing behind.
"""

from ope.cli.commands import main

__all__ = ["main"]
