"""Turns a test's function into a program, so that the same probe runs confined and unconfined."""

import ctypes
import errno
import inspect
import os
import signal
import types

PR_SET_NAME = 15


def _names(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _define(function, definitions):
    definitions[function.__name__] = inspect.getsource(function)
    for name in _names(function.__code__):
        value = function.__globals__.get(name)
        if name in definitions or value is None:
            continue
        if inspect.ismodule(value):
            definitions[name] = f"import {name}"
        elif inspect.isfunction(value):
            _define(value, definitions)
        elif name.isupper():
            definitions[name] = f"{name} = {value!r}"


def program(function, *args):
    """Source that prints the repr of `function(*args)` as its last line.

    The function may use modules, other functions and upper-case constants of its own module.
    """
    definitions = {}
    _define(function, definitions)
    args = [str(arg) if isinstance(arg, os.PathLike) else arg for arg in args]
    return "\n".join([*definitions.values(), f"print(repr({function.__name__}(*{args!r})))\n"])


# What follows is for use in probes.


def attempt(action, *args):
    """ "ok", or the name of the errno."""
    try:
        action(*args)
    except OSError as error:
        return errno.errorcode.get(error.errno, type(error).__name__)
    return "ok"


def call_libc(name, *args):
    args = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result = getattr(ctypes.CDLL(None, use_errno=True), name)(*args)
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def read(path):
    with open(path, errors="replace") as file:
        return file.read()


def write(path, text="x"):
    with open(path, "w") as file:
        file.write(text)


def descriptors():
    return [fd for fd in range(1024) if attempt(os.fstat, fd) == "ok"]


def take_name(name):
    """Lets the test find this process."""
    call_libc("prctl", PR_SET_NAME, name.encode())


def hold(name):
    """Waits under this name until the test lets it go on."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    take_name(name)
    signal.sigtimedwait([signal.SIGUSR1], 60)
