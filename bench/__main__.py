"""Measure rows, record their figures, and rewrite docs/figures.md.

SPIKEFOLD_DATA=... python -m bench [ROW ...]

A name picks that row, or all whose names go on from it with a hyphen. Exits 1 if a goal is missed.
"""

import sys

from bench import records
from spikefold.network.errors import SpikefoldError
from spikefold.network.files import write_atomically


def main(wanted: list[str]) -> int:
    rows = {name: row for topic in records.topics() for name, row in topic.ROWS.items()}
    chosen = {} if wanted else rows
    for choice in (part for word in wanted for part in word.split(",")):
        names = [choice] if choice in rows else [n for n in rows if n.startswith(f"{choice}-")]
        if not names:
            sys.exit(f"error: there is no row {choice!r}. The rows are {', '.join(rows)}.")
        chosen |= {name: rows[name] for name in names}

    met = True
    for name, row in chosen.items():
        print(name, flush=True)
        figures = []
        try:
            for figure in row():
                print("  {:<58} {:>18}  {:<18} {}".format(*figure.cells()).rstrip(), flush=True)
                figures.append(figure)
        except SpikefoldError as error:
            print(f"  error: {error}")
            met = False
            continue
        met &= all(figure.met for figure in figures)
        records.record(name, figures)
        write_atomically(records.PAGE, records.page().encode())
    return int(not met)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
