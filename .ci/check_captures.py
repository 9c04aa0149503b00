"""Validate what the tests saw against the published contract. Usage: check_captures.py FOLDER"""

import json
import sys
from pathlib import Path

from check import check


def main(folder: Path) -> int:
    faults: list[str] = []
    for kind in ("stream", "Problem", "RunResource", "baton"):
        lines = set((folder / f"{kind}.jsonl").read_bytes().splitlines())
        for document in map(json.loads, lines):
            faults += check(kind, document if kind == "stream" else [document])
        print(f"{kind}: {len(lines)} checked against the contract")
    print(*faults[:50], f"{len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
