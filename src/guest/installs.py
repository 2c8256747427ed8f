"""Installs packages into a live session.

The sandbox has no network. The supervisor has the operator's installer fetch a set, with all its
dependencies, and streams it here (local/packages/copy.h). Whatever the session lacks of it is
unpacked in the home directory, ahead of the interpreter's own packages.
"""

import contextlib
import csv
import importlib
import os
import re
import resource
import shutil
import sys
from collections.abc import Iterator
from typing import IO, NamedTuple

import _cinderbox

_REQUIREMENT = re.compile(
    r"\s*([A-Za-z0-9][\w.-]*)\s*(\[[\w\s,.-]*\])?\s*\(?((?:\s*[=~!<>]=?\s*\d[\w.!+*]*\s*,?)*)\)?\s*"
)
_CLAUSE = re.compile(r"([=~!<>]=?)\s*([^\s,]+)")
_VERSION = re.compile(r"(?:(\d+)!)?([\d.]*\d)(?:(a|b|rc)(\d+))?(?:\.post(\d+))?(?:\.dev(\d+))?")
_SPARE_BYTES = 16 << 20

_packages = _cinderbox.helper("packages")
_site = ""


class InstallError(Exception):
    """Its text is for the model."""


class NotAllowedError(InstallError):
    """The operator has not given --allow-install."""


def _order(version: str) -> tuple[object, ...]:
    """Sorts normalized versions as PEP 440 does."""
    match = _VERSION.match(version)
    epoch, release, stage, number, post, dev = match.groups() if match else (0, "0", *[None] * 4)
    parts = [int(part or 0) for part in re.sub(r"(\.0)+$", "", str(release)).split(".")]
    stage = stage or ("" if dev and not post else "z")
    return int(epoch or 0), parts, stage, int(number or 0), int(post or -1), not dev, int(dev or 0)


def _meets(version: str, operator: str, bound: str) -> bool:
    if operator in ("==", "!="):
        return bool(_packages.matches(version, bound)) == (operator == "==")
    found, wanted = _order(version), _order(bound)
    if operator == "~=":
        return found >= wanted and _meets(version, "==", bound.rpartition(".")[0] + ".*")
    return operator[-1] == "=" if found == wanted else (found < wanted) == (operator[0] == "<")


class Requirement(NamedTuple):
    name: str
    extras: str
    clauses: str

    def __str__(self) -> str:
        return "".join(self)

    def allows(self, version: str | None) -> bool:
        clauses = _CLAUSE.findall(self.clauses)
        return version is not None and all(_meets(version, *clause) for clause in clauses)


def parse(text: str) -> Requirement | None:
    """None for a path, a URL or a mistake. A marker is dropped."""
    match = _REQUIREMENT.fullmatch(text.partition(";")[0])
    if not match or match[1].endswith((".whl", ".zip", ".tar.gz")):
        return None
    extras, clauses = (
        "".join((part or "").lower().split()).strip(",") for part in match.groups()[1:]
    )
    return Requirement(_packages.normalize(match[1]), extras, clauses)


def _activate() -> None:
    """For this interpreter, and for the programs that it starts."""
    if _site not in sys.path:
        sys.path.insert(1, _site)
        for name, path in ("PYTHONPATH", _site), ("PATH", f"{_site}/bin"):
            os.environ[name] = os.pathsep.join(filter(None, [path, os.environ.get(name)]))
    importlib.invalidate_caches()


def begin_session() -> None:
    """What an earlier interpreter of this session has installed is still there."""
    global _site
    _site = _site or os.path.expanduser("~/.packages")
    if os.path.isdir(_site):
        _activate()


def _files(stream: IO[bytes]) -> Iterator[tuple[str, int, int]]:
    """Each file's path, mode and size. The caller reads its content."""
    while (line := stream.readline()) != b"\n":
        if not line.endswith(b"\n"):
            raise InstallError("The packages did not arrive whole; try again.")
        mode, size, path = os.fsdecode(line[:-1]).split(" ", 2)
        yield path, int(mode, 8), int(size)


def _recorded_paths(record: str) -> set[str]:
    """pip lists a script as it would lie in a prefix, where `--target` does not put it."""
    return {re.sub(r"^(\.\./)+", "", row[0]) for row in csv.reader(record.splitlines()) if row}


class _Offer:
    """One distribution of a set."""

    def __init__(self, directory: str, texts: dict[str, str]) -> None:
        name, _, self.version = directory.removesuffix(".dist-info").partition("-")
        self.name: str = _packages.normalize(name)
        self.paths = _recorded_paths(texts.get(f"{directory}/RECORD", ""))
        header = texts.get(f"{directory}/METADATA", "").partition("\n\n")[0]
        lines = re.findall(r"^Requires-Dist:(.*)", header, re.MULTILINE)
        # The installer knows more ways to spell a version. For those, any version will do.
        needs = (parse(line) or parse(re.split(r"[=~!<>]", line)[0]) for line in lines)
        self.needs = [need for need in needs if need]


def _read_offers(stream: IO[bytes]) -> dict[str, _Offer]:
    texts = {path: stream.read(size).decode(errors="replace") for path, _, size in _files(stream)}
    directories = {path.partition("/")[0] for path in texts if path.count("/") == 1}
    return {offer.name: offer for offer in (_Offer(each, texts) for each in directories)}


def _choose(wanted: list[Requirement], offers: dict[str, _Offer]) -> list[_Offer]:
    """As pip does, this leaves alone whatever is there in a version that will do."""
    installed, chosen = _packages.installed(), {}
    needs = list(wanted)
    for need in needs:
        offer = offers.get(need.name)
        # The installer has weighed the markers: a need that it has not met does not apply here.
        if not offer or not need.allows(offer.version):
            continue
        if is_missing := not need.allows(installed.get(need.name)):
            chosen[need.name] = offer
        # What is there may still lack the dependencies of an extra.
        if is_missing or need.extras:
            needs += [each for each in offer.needs if each not in needs]
    return [chosen[name] for name in sorted(chosen)]


def _room_bytes() -> int:
    """Passing the limit on memory, or Landlock mode's on disk, would cost the variables."""
    work = os.path.dirname(_cinderbox.main_path())
    if work != "/mnt/data":
        walk = os.walk(os.path.dirname(work))
        used = sum(
            os.lstat(f"{top}/{name}").st_blocks * 512 for top, _, names in walk for name in names
        )
        return resource.getrlimit(resource.RLIMIT_FSIZE)[0] - used - _SPARE_BYTES
    disk = shutil.disk_usage(work)
    with open(f"/proc/{os.getpid()}/statm") as figures:
        _, resident, shared, *_ = map(int, figures.read().split())
    memory = (os.sysconf("SC_PHYS_PAGES") - resident + shared) * resource.getpagesize()
    return min(disk.free, memory - disk.used - _SPARE_BYTES)


def _unpack(stream: IO[bytes], paths: set[str], directory: str) -> None:
    room = _room_bytes()
    for path, mode, size in _files(stream):
        target = f"{directory}/{path}" if path in paths else os.devnull
        if path in paths:
            room -= size + resource.getpagesize()
            if room < 0:
                raise InstallError("The packages do not fit in the session's disk and memory.")
            os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(os.open(target, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            while data := stream.read(min(size, 1 << 20)):
                size -= file.write(data)


def _remove_earlier(names: set[str]) -> None:
    for entry in os.listdir(_site):
        if entry.endswith(".dist-info") and _packages.normalize(entry.partition("-")[0]) in names:
            with open(f"{_site}/{entry}/RECORD") as record:
                for path in _recorded_paths(record.read()):
                    # A compiled file could pass for that of a new source of the same size.
                    shutil.rmtree(
                        f"{_site}/{os.path.dirname(path)}/__pycache__", ignore_errors=True
                    )
                    with contextlib.suppress(OSError):
                        os.unlink(f"{_site}/{path}")
            shutil.rmtree(f"{_site}/{entry}", ignore_errors=True)


def _put_in_place(stream: IO[bytes], chosen: list[_Offer]) -> None:
    """By way of another directory, so that a failure leaves nothing half installed."""
    staging = f"{_site}.new"
    try:
        _unpack(stream, {path for offer in chosen for path in offer.paths}, staging)
        os.makedirs(_site, exist_ok=True)
        _remove_earlier({offer.name for offer in chosen})
        for top, _, names in os.walk(staging):
            target = _site + top.removeprefix(staging)
            os.makedirs(target, exist_ok=True)
            for name in names:
                os.replace(f"{top}/{name}", f"{target}/{name}")
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _activate()


def _is_imported(offer: _Offer) -> bool:
    modules = (path.removesuffix(".py").removesuffix("/__init__") for path in offer.paths)
    return any(module.replace("/", ".") in sys.modules for module in modules)


def install(wanted: list[Requirement]) -> str:
    """Returns what to tell of it, which is nothing if nothing had to be installed."""
    answer = _cinderbox.fetch_packages(" ".join(map(str, wanted)).encode())
    if not isinstance(answer, int):
        raise InstallError(f"{answer}.") if answer else NotAllowedError
    try:
        with open(answer, "rb") as stream:
            if chosen := _choose(wanted, _read_offers(stream)):
                _put_in_place(stream, chosen)
    except OSError as error:
        raise InstallError(f"Cannot unpack the packages: {error}.") from None
    names = " ".join(f"{offer.name}-{offer.version}" for offer in chosen)
    report = f"Successfully installed {names}\n" if chosen else ""
    if stale := ", ".join(offer.name for offer in chosen if _is_imported(offer)):
        report += f"WARNING: this interpreter keeps the {stale} that it has already imported.\n"
    return report


def objection(_: bytes, entries: bytes) -> str | None:
    """Installs a cell's `packages`, if that is allowed, before packages.py looks for them."""
    wanted = [parse(entry) for entry in entries.decode().split("\0")[:-1]]
    if not all(each and re.fullmatch(r"[\w-]+(==[^,]+)?", str(each)) for each in wanted):
        return "Each of 'packages' must be NAME or NAME==VERSION. `%pip install` takes ranges."
    begin_session()
    installed = _packages.installed()
    missing = [each for each in wanted if each and not each.allows(installed.get(each.name))]
    try:
        if missing:
            print(install(missing).partition("\n")[2], end="", file=sys.stderr)
    except InstallError as error:
        return str(error) or None
    return None
