"""Answers a session's `pip install`, which could not reach an index from where it runs.

The work is done in the interpreter, as the command is about to be started. What is started in its
place only prints the outcome and exits, so that pipes and redirections around it still work.
"""

import contextlib
import functools
import importlib
import os
import re
import shlex
import subprocess
import sys
import threading
from typing import Any

import _cinderbox

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
# Another environment's pip, which has another path, is left alone.
_PROGRAM = rf"(?:{re.escape(os.path.dirname(sys.executable))}/|(?<![\w./-]))"
_INSTALL = rf"{_PROGRAM}(?:python[\d.]* +-m +)?(?:uv +pip|pip[\d.]*)(?: +-[-\w]+)* +install\b"
# Unquoted, `name>=1` would be a redirection, which nobody means.
_ARGUMENTS = rf"(?:{_QUOTED}|[<>]=|\\\n|(?! \d>| #)[^;&|<>()\n])*"
_IN_A_LINE = re.compile(
    rf"{_QUOTED}|(?P<before>(?:^|[;&|(\n]) *)(?P<install>{_INSTALL})(?P<arguments>{_ARGUMENTS})"
)
_CD = re.compile(rf"(?:^|[;&(\n]) *cd +((?:{_QUOTED}|[^\s;&|'\"\\])+)")

_HARMLESS = re.compile(
    r"-[qUv]+|--(quiet|verbose|upgrade|user|system|pre|prefer-binary|force-reinstall|no-cache(-dir)?"
    r"|no-deps|no-input|no-color|no-warn-[a-z-]+|disable-pip-version-check|break-system-packages)"
)
_HARMLESS_WITH_VALUE = re.compile(
    r"--(progress-bar|root-user-action|upgrade-strategy|only-binary|(default-)?timeout|retries)"
)
_INDEXES = "-i", "--index-url", "--extra-index-url", "--trusted-host"

_installs = _cinderbox.helper("installs")
_packages = _cinderbox.helper("packages")


def _read_requirements(path: str) -> list[str]:
    with open(path, encoding="utf-8-sig") as file:
        return [text for line in file if (text := re.sub(r"(^|\s)#.*", "", line).strip())]


def _applies_here(entry: str) -> bool:
    """Whether its marker, such as `; sys_platform == "win32"`, holds or cannot be weighed."""
    if marker := entry.partition(";")[2]:
        for module in "packaging.markers", "pip._vendor.packaging.markers":
            with contextlib.suppress(Exception):
                return bool(importlib.import_module(module).Marker(marker).evaluate())
    return True


def _entries(arguments: list[str], directory: str) -> list[str] | None:
    """What is to be installed. None if there is an option that only pip itself can honour."""
    entries, words = [], iter(arguments)
    for word in words:
        option, equals, value = word.partition("=")
        if not word.startswith("-"):
            entries.append(word)
        elif option in ("-r", "-qr", "--requirement"):
            entries += _read_requirements(os.path.join(directory, value or next(words, "")))
        elif option in _INDEXES or _HARMLESS_WITH_VALUE.fullmatch(option):
            if not equals:
                next(words, None)
        elif not _HARMLESS.fullmatch(word):
            return None
    return list(filter(_applies_here, entries))


def _cannot_install(names: str) -> str:
    has_network = _cinderbox.helper("hints").allowed_network()
    reason = "does not allow that" if has_network else "has no network"
    return f"Cannot install {names}: the sandbox {reason}. {_packages.available()}"


def _install(wanted: list[Any]) -> str:
    """Returns what pip would have printed."""
    installed = _packages.installed()
    missing = [each for each in wanted if not each.allows(installed.get(each.name))]
    report = "".join(
        f"Requirement already satisfied: {each} ({installed[each.name]})\n"
        for each in wanted
        if each not in missing
    )
    # Only the installer knows what an extra needs.
    asked = [each for each in wanted if each in missing or each.extras]
    if asked and threading.current_thread() is not threading.main_thread():
        raise _installs.InstallError("Only a cell's own thread can install packages.")
    try:
        return report + (_installs.install(asked) if asked else "")
    except _installs.NotAllowedError:
        if not missing:
            return report
    names = [
        f"{n} (version {installed[n.name]} is there)" if n.name in installed else str(n)
        for n in missing
    ]
    raise _installs.InstallError(_cannot_install(", ".join(names)))


def _answer(arguments: list[str], directory: str) -> str | None:
    """A line of shell to run in place of `pip install ARGUMENTS`, or None to run pip."""
    try:
        entries = _entries(arguments, directory)
    except (OSError, ValueError):
        return None
    wanted = [_installs.parse(entry) for entry in entries or ()]
    try:
        if any("://" in entry for entry in entries or ()):
            raise _installs.InstallError(_cannot_install("from a URL"))
        if not wanted or None in wanted:
            return None
        lines = _install(wanted).splitlines(keepends=True)
    except _installs.InstallError as error:
        return f"(printf 'ERROR: %s\\n' {shlex.quote(str(error))} >&2; exit 1)"
    is_quiet = any(re.fullmatch(r"-\w*q\w*|--quiet", word) for word in arguments)
    report = "".join(line for line in lines if not is_quiet or line.startswith("WARNING"))
    return f"printf %s {shlex.quote(report)}"


def _directory_after(commands: str, directory: str) -> str:
    """Where the shell is once it has run them. A subshell that has ended does not move it."""
    for word in _CD.findall(re.sub(r"\([^()]*\)", "", commands)):
        directory = os.path.join(directory, os.path.expanduser(shlex.split(word)[0]))
    return directory


def _rewrite(line: str, directory: str = "") -> str:
    def replace(match: re.Match[str]) -> str:
        # Only the shell can expand a variable.
        if not match["install"] or re.search("[$`]", match["arguments"]):
            return match[0]
        try:
            arguments = shlex.split(match["arguments"].replace("\\\n", " "))
        except ValueError:
            return match[0]
        options = re.findall(r" (-\S+)", match["install"].replace(" -m ", " "))
        answer = _answer([*options, *arguments], _directory_after(line[: match.start()], directory))
        return match["before"] + answer if answer else match[0]

    # A here-document may hold a script that is only being written.
    return _IN_A_LINE.sub(replace, line) if "install" in line and "<<" not in line else line


def _rewrite_command(command: Any, is_shell: bool, directory: str) -> Any:
    if isinstance(command, str):
        return _rewrite(command, directory) if is_shell else command
    if is_shell or not isinstance(command, list | tuple):
        return command
    words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
    if not all(isinstance(word, str) for word in words):
        return command
    if len(words) == 3 and words[1] == "-c" and os.path.basename(words[0]) in ("sh", "bash", "zsh"):
        return [*words[:2], _rewrite(words[2], directory)]
    line = shlex.join(words)
    answer = _rewrite(line, directory) if re.match(_INSTALL, line) else line
    return command if answer == line else ["/bin/sh", "-c", answer]


def begin_session(shell: Any) -> None:
    """`!` and the magics start their commands through subprocess, as a cell's own code does."""
    execute_child, system = subprocess.Popen._execute_child, os.system  # type: ignore[attr-defined]

    @functools.wraps(execute_child)
    def execute(self: Any, command: Any, executable: Any, *rest: Any) -> None:
        directory, is_shell = os.fsdecode(rest[3] or ""), rest[7]
        if is_shell or not executable:
            command = _rewrite_command(command, is_shell, directory)
        execute_child(self, command, executable, *rest)

    @functools.wraps(system)
    def run_line(command: Any) -> int:
        return system(_rewrite(command) if isinstance(command, str) else command)

    subprocess.Popen._execute_child, os.system = execute, run_line  # type: ignore[attr-defined]
    # IPython's own would go on to advise restarting the kernel.
    shell.magics_manager.magics["line"].update(
        pip=lambda line: shell.system(f"{shlex.quote(sys.executable)} -m pip {line}"),
        uv=lambda line: shell.system(f"uv {line}"),
    )
    _installs.begin_session()
