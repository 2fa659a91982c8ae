"""Loads and queries a synthetic table with Polars, and tells `cvmtune profile` which is which.

cvmtune profile --runs 5 -o plain.json -- python3 examples/polars_phases.py [ROWS]
"""

import os
import sys
import tempfile
from pathlib import Path

import polars as pl


def phase(name: str) -> None:
    if descriptor := os.environ.get("CVMTUNE_PROFILE_FD"):
        os.write(int(descriptor), f"phase {name}\n".encode())


def main() -> None:
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sales.parquet"

        phase("generate")
        sale = pl.int_range(rows)
        pl.select(customer=sale.hash(1) % (rows // 10 + 1), cents=sale.hash(2) % 10_000).write_parquet(path)
        with path.open("rb") as file:
            # Out of the page cache, so that loading reads the disk, and bounces.
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        phase("load")
        sales = pl.read_parquet(path)

        phase("query")
        means = sales.group_by("customer").agg(mean=pl.col("cents").mean())
        above = sales.join(means, on="customer").filter(pl.col("cents") > pl.col("mean"))
        print(f"{above.height} of {rows} sales are above their customer's mean")

        phase("exit")


if __name__ == "__main__":
    main()
