"""Prints the first rows of each spreadsheet and Parquet file in the working directory."""

from pathlib import Path

import pandas as pd

ROWS = 6
SHEETS = 8


def show(title: str, rows: str) -> None:
    print(f"{title} begins:", *(line[:400] for line in rows.splitlines()), sep="\n    ")


def preview(path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        show(f"The table in '{path}'", pd.read_parquet(path).head(ROWS).to_csv(index=False))
        return
    # Without a header, so that a title above the real one is seen for what it is.
    sheets = pd.read_excel(path, sheet_name=None, header=None, nrows=ROWS)
    for name, sheet in list(sheets.items())[:SHEETS]:
        show(f"The sheet '{name}' of '{path}'", sheet.to_csv(index=False, header=False))


for path in sorted(filter(Path.is_file, Path().rglob("*.*"))):
    try:
        if str(path) != "main.py":
            preview(path)
    except Exception as error:
        print(f"pandas cannot read '{path}': {error}")
