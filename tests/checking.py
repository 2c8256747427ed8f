"""Drives `cinderbox check`."""

import json

from harness import cinderbox


def fenced(code, tag="python"):
    return f"```{tag}\n{code}\n```\n"


class Verdict(dict):
    @property
    def statuses(self):
        """As in "pass fail not_run not_run not_run"."""
        return " ".join(each["status"] for each in self["requirements"])

    def reason(self, name):
        return next(each["reason"] for each in self["requirements"] if each["name"] == name)


def check(reply, *options, **keywords):
    done = cinderbox("check", "--json", *options, stdin=reply, **keywords)
    assert done.stdout, done.stderr.decode()
    verdict = Verdict(json.loads(done.stdout))
    verdict.log = done.stderr.decode()
    assert done.returncode == (0 if verdict["passed"] else 1)
    assert verdict["passed"] == ("fail" not in verdict.statuses)
    assert all(each["reason"] for each in verdict["requirements"])
    return verdict
