"""Writing a report's files, and replacing only those that an earlier report can be shown to have written."""

from pathlib import Path

from rainbow.archive import write_atomically
from rainbow.digests import digest
from rainbow.errors import BadInput
from rainbow.runs.records import read_json, write_json

PAGE, SUMMARY = "report.html", "comparison.json"
_CHECKSUMS = ".rainbow-report.json"


def write_files(out: Path, files: dict[str, bytes], inputs: list[Path]) -> None:
    earlier = _earlier_files(out)
    for path in (out / name for name in [*files, *earlier] if (out / name).exists()):
        if path.name not in earlier or any(path.samefile(each) for each in inputs):
            raise BadInput(f"the report would overwrite {path}; move it, or choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    checksums = {name: digest(data) for name, data in files.items()}
    # Both at first, so that a kill half-way leaves nothing that looks like the user's.
    write_json(out / _CHECKSUMS, "report", {"files": [*earlier.items(), *checksums.items()]})
    for name, data in files.items():
        write_atomically(out / name, data)
    for name in earlier.keys() - files.keys():  # it would pass for a part of this report
        (out / name).unlink()
    write_json(out / _CHECKSUMS, "report", {"files": list(checksums.items())})


def _earlier_files(out: Path) -> dict[str, str]:
    """Those that are still as a report wrote them, with their checksums."""
    if not (out / _CHECKSUMS).exists():
        return {}
    present = [path for path in out.glob("*") if path.is_file()]
    listed = read_json(out / _CHECKSUMS, "report", {"files": list})["files"]
    names = {str(entry[0]) for entry in listed if isinstance(entry, list) and entry}
    found = {path.name: digest(path.read_bytes()) for path in present if path.name in names}
    return {name: checksum for name, checksum in found.items() if [name, checksum] in listed}
