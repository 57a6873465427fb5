"""Codex's own log, which no setting turns off.

It takes some 30 KB of disk per thread and prunes only at start-up, so a server that runs for weeks
would fill the temporary folder. Some versions also write prompts there. Nobody reads the copy in
our private home, so a trigger makes the database drop each row.
"""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

log = logging.getLogger("trio_codex")

_TRIGGER = "CREATE TRIGGER drop_rows BEFORE INSERT ON logs BEGIN SELECT RAISE(IGNORE); END"


def silence_log_database(private_codex_home: Path) -> None:
    """It blocks while the server holds the database's lock."""
    for path in private_codex_home.glob("logs_*.sqlite"):
        try:
            with closing(sqlite3.connect(path)) as database:
                # The folder does not outlive the server, so it need not survive a power cut.
                database.execute("PRAGMA synchronous = OFF")
                database.execute(_TRIGGER)
        except sqlite3.Error as error:
            log.warning("cannot stop the growth of %s: %s", path, error)
