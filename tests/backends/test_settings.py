"""Settings that are wrong fail at start-up, and credentials come from where the docs say."""

from urllib.parse import parse_qsl

import pytest
from backends.proxy import Proxy, status
from backends.targets import Target, behind_proxy
from server import TOKEN, serve

URL = "http://127.0.0.1:1"  # never contacted
IDENTITY = {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client"}
SECRET = "s3cret&=+ é"


@pytest.mark.parametrize(
    ("spec", "variables", "words"),
    [
        ("docker", {}, "unknown back end 'docker'; --backend takes local, http://HOST"),
        ("http://", {}, "must be a URL"),
        (f"http://me:{'s3cret'}@127.0.0.1:1", {}, "may not hold a user, a password"),
        (f"ftp://me:{'s3cret'}@127.0.0.1:1", {}, "unknown back end 'ftp'"),
        (f"runloop:{URL}", {}, "RUNLOOP_API_KEY is not set"),
        (
            "runloop",
            {"RUNLOOP_API_KEY": "s3cret", "RUNLOOP_BASE_URL": "box"},
            "RUNLOOP_BASE_URL must",
        ),
        ("azure", {"AZURE_SESSIONS_TOKEN": "s3cret"}, "AZURE_POOL_MANAGEMENT_ENDPOINT"),
        (f"azure:{URL}", {}, "set one of AZURE_SESSIONS_TOKEN"),
        (f"azure:{URL}", {"AZURE_SESSIONS_NO_AUTH": "False"}, "set one of"),
        (f"azure:{URL}", {"AZURE_SESSIONS_NO_AUTH": "maybe"}, "takes 1 or 0"),
        (
            f"azure:{URL}",
            {"AZURE_SESSIONS_NO_AUTH": "1", "AZURE_SESSIONS_TOKEN": "s3cret"},
            "only one",
        ),
        (f"azure:{URL}", {"AZURE_CLIENT_SECRET": "s3cret"}, "AZURE_TENANT_ID is not set"),
        (
            f"azure:{URL}",
            {"AZURE_FEDERATED_TOKEN_FILE": "/nonexistent", **IDENTITY},
            "/nonexistent",
        ),
        ("kubernetes", {}, "kubernetes:NAMESPACE/POOL"),
        ("kubernetes:a/../b", {}, "kubernetes:NAMESPACE/POOL"),
        ("kubernetes:a/b:70000", {}, "kubernetes:NAMESPACE/POOL"),
        ("kubernetes:a/b", {}, "there is no kubeconfig at /nonexistent"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_runs(spec, variables, words):
    done = Target("local", variables).command("run", "--backend", spec, "-c", "print('ran')")
    assert (done.returncode, done.stdout) == (2, b"")
    assert words in done.stderr.decode()
    assert b"s3cret" not in done.stderr


def test_a_back_end_may_not_be_listed_twice():
    assert b"names local twice" in Target("local").command("batch", "--backend", "local").stderr


CONTEXT = "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n"
CLUSTER = f"clusters: [{{name: k, cluster: {{server: '{URL}'}}}}]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no current-context"),
        ("users:\n- token: [s3cret\n", "is not YAML: line 3"),
        ("a: &a [*a, *a]\n", "no current-context"),
        (CONTEXT, "no cluster named 'k'"),
        (CONTEXT + CLUSTER, "no user named 'u'"),
        (CONTEXT + CLUSTER + "users: [{name: u, user: {as: root}}]", "'as' is not supported"),
        (CONTEXT + CLUSTER + "users: [{name: u, user: {client-key-data: s3cret!}}]", "not base64"),
        (CONTEXT + CLUSTER + "users: [{name: u, user: {client-key-data: eA==}}]", "must have both"),
    ],
)
def test_a_wrong_kubeconfig_is_named(tmp_path, text, words):
    (tmp_path / "config").write_text(text)
    done = Target("kubernetes:a/b", {"KUBECONFIG": str(tmp_path / "config")}).command("batch")
    assert done.returncode == 2
    assert words in done.stderr.decode()
    assert b"s3cret" not in done.stderr


def test_runloop_takes_its_address_from_the_variable(service):
    target = Target("runloop", {"RUNLOOP_BASE_URL": f"{service.url}/", "RUNLOOP_API_KEY": TOKEN})
    assert target.run("print(1)")[0]["stdout"] == "1\n"


def test_azure_without_a_token():
    with serve("--no-auth", token=None) as server, Proxy(server.url) as proxy:
        variables = {
            "AZURE_POOL_MANAGEMENT_ENDPOINT": f"{proxy.url}/azure/subscriptions/s/sessionPools/p/",
            "AZURE_SESSIONS_NO_AUTH": "TRUE",
        }
        assert Target("azure", variables).run("print(1)")[0]["stdout"] == "1\n"
    assert not any("authorization" in request.headers for request in proxy.requests)


@pytest.fixture
def entra():
    with Proxy() as authority:
        yield authority


@pytest.fixture
def azure(service, entra):
    with behind_proxy("azure", service) as target:
        target.variables = {**IDENTITY, "AZURE_AUTHORITY_HOST": f"{entra.url}/"}
        yield target


def test_client_credentials_sign_in_once_for_many_runs(azure, entra):
    entra.always("", status(200, {"access_token": TOKEN, "expires_in": 3599}))
    azure.variables["AZURE_CLIENT_SECRET"] = SECRET
    assert [result["status"] for result in azure.batch([{"code": "pass"}] * 3)] == ["ok"] * 3
    (request,) = entra.requests
    assert request.path == "/tenant/oauth2/v2.0/token"
    assert dict(parse_qsl(request.body.decode())) == {
        "grant_type": "client_credentials",
        "client_id": "client",
        "client_secret": SECRET,
        "scope": "https://dynamicsessions.io/.default",
    }


def test_workload_identity_rereads_its_file_when_the_token_expires(azure, entra, tmp_path):
    def grant_and_rotate(exchange):
        file.write_text("second\n")
        status(200, {"access_token": TOKEN, "expires_in": 0})(exchange)

    (file := tmp_path / "token").write_text("first\n")
    entra.always("", grant_and_rotate)
    azure.variables["AZURE_FEDERATED_TOKEN_FILE"] = str(file)
    assert azure.run("pass")[0]["status"] == "ok"
    forms = [dict(parse_qsl(request.body.decode())) for request in entra.requests]
    assert [form["client_assertion"] for form in forms[:2]] == ["first", "second"]
    assert forms[0]["client_assertion_type"].endswith(":jwt-bearer")


def test_a_refused_sign_in_is_explained_without_the_secret(azure, entra):
    refusal = {"error": "invalid_client", "error_description": f"AADSTS7000215: {SECRET} is wrong"}
    entra.always("", status(401, refusal))
    azure.variables["AZURE_CLIENT_SECRET"] = SECRET
    error = azure.run("pass")[0]["error"]
    assert "cannot sign in to Microsoft Entra" in error
    assert error.endswith("AADSTS7000215: [hidden] is wrong")
    assert azure.proxy.requests == []
