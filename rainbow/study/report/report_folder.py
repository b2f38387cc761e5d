"""Writing a report's files, and replacing only those that an earlier report can be shown to have written."""

import base64
import hashlib
import json
from contextlib import suppress
from pathlib import Path

from rainbow.archive import write_atomically
from rainbow.errors import BadInput
from rainbow.runs.records import has_keys, read_json, write_json

PAGE, SUMMARY = "report.html", "comparison.json"
_CHECKSUMS = ".rainbow-report.json"
_FIRST_TABLES = ("aggregates", "differences", "games", "settings")
_FIRST_SUMMARY_KEYS = {"baseline": str, "variants": dict, "verdicts": dict, "aggregated_games": list}


def write_files(out: Path, files: dict[str, bytes], inputs: list[Path]) -> None:
    earlier = _earlier_files(out)
    for path in (out / name for name in [*files, *earlier] if (out / name).exists()):
        if path.name not in earlier or any(path.samefile(each) for each in inputs):
            raise BadInput(f"the report would overwrite {path}; move it, or choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    checksums = {name: _checksum(data) for name, data in files.items()}
    # Both at first, so that a kill half-way leaves nothing that looks like the user's.
    write_json(out / _CHECKSUMS, "report", {"files": [*earlier.items(), *checksums.items()]})
    for name, data in files.items():
        write_atomically(out / name, data)
    for name in earlier.keys() - files.keys():  # it would pass for a part of this report
        (out / name).unlink()
    write_json(out / _CHECKSUMS, "report", {"files": list(checksums.items())})


def _earlier_files(out: Path) -> dict[str, str]:
    """Those that are still as a report wrote them, with their checksums."""
    present = [path for path in out.glob("*") if path.is_file()]
    if not (out / _CHECKSUMS).exists():
        names = _first_release_names(out)
        return {path.name: _checksum(path.read_bytes()) for path in present if path.name in names}
    listed = read_json(out / _CHECKSUMS, "report", {"files": list})["files"]
    names = {str(entry[0]) for entry in listed if isinstance(entry, list) and entry}
    found = {path.name: _checksum(path.read_bytes()) for path in present if path.name in names}
    return {name: checksum for name, checksum in found.items() if [name, checksum] in listed}


def _first_release_names(out: Path) -> set[str]:
    """Its reports have no checksums, but their page holds a copy of each figure."""
    with suppress(OSError, ValueError, RecursionError):
        page = (out / PAGE).read_bytes()
        if has_keys(json.loads((out / SUMMARY).read_bytes()), _FIRST_SUMMARY_KEYS) and b'class="verdict"' in page:
            figures = [path.stem for path in out.glob("*.png") if base64.b64encode(path.read_bytes()) in page]
            names = {f"{name}.{suffix}" for name in figures for suffix in ("png", "pdf")}
            names |= {f"{name}.{suffix}" for name in _FIRST_TABLES for suffix in ("csv", "tex")}
            return names | {PAGE, SUMMARY, "runs.csv"}
    return set()


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
