"""ExternalAuth and sessionPersistence, which upstream's suite does not test.

The server in tests/clients/authorizer reads and writes Envoy's own generated messages.
"""

import json
from base64 import b64decode
from contextlib import closing
from http.client import HTTPConnection
from http.cookies import SimpleCookie

import pytest

from harness import lab
from harness.clients import Answer, host
from harness.manifests import tcp, unique
from harness.wait import eventually

from .support import definitions, images
from .support.objects import rule

pytestmark = pytest.mark.extended

IMAGE = "lab.local/authorizer:1"
PORTS = {"GRPC": 9000, "HTTP": 8080}
CONTROL_PORT = 8081
PATH = "/cart/a%20b?size=1&size=2"
# Codes of gRPC.
PERMISSION_DENIED, UNAVAILABLE = 7, 14


def exchange(client, address, port, method, path, headers, body=None):
    """The response, with its body in `text`."""
    with closing(HTTPConnection(address, port)) as connection:
        connection.sock = client.connect(address, port)
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


class Server:
    """A pod of tests/clients/authorizer, with a Service."""

    def __init__(self, api):
        app = unique("authorizer")
        self.pod = images.start(api.cluster, app, IMAGE, CONTROL_PORT)
        self.service = api.backend(*(tcp(port, port) for port in PORTS.values()), app=app)
        self._node = api.cluster.control_plane.client()
        self._address = self.pod.get()["status"]["podIP"]

    def answer_with(self, **script):
        """It also forgets what it was asked."""
        self._control("PUT", "/script", json.dumps(script))

    def asked(self):
        return json.loads(self._control("GET", "/asked"))

    def filter(self, protocol, forward_body=0, **settings):
        spec = {
            "protocol": protocol,
            "backendRef": {"name": self.service.name, "port": PORTS[protocol]},
            "forwardBody": {"maxSize": forward_body},
            protocol.lower(): settings,
        }
        return {"type": "ExternalAuth", "externalAuth": spec}

    def _control(self, method, path, body=None):
        response = exchange(self._node, self._address, CONTROL_PORT, method, path, {}, body)
        assert response.status == 200, response.text
        return response.text


class Site:
    """A route with one rule, under a hostname of its own. It is ready once it is made."""

    def __init__(self, gateway, launcher, only_rule):
        self.hostname, self._binary = f"{unique('site')}.test", launcher.binary
        spec = {"parentRefs": [{"name": gateway.name}], "hostnames": [self.hostname]}
        self._route = gateway.api.make("HTTPRoute", spec=spec | {"rules": [only_rule]})
        self.wait_for_state("ready")
        self.address = gateway.programmed()

    def wait_for_state(self, state, *words):
        def check():
            routes = json.loads(host.run(self._binary, "status", "-o", "json"))["routes"]
            found = [it for it in routes if it["name"] == self._route.name]
            assert [it["state"] for it in found] == [state], found
            assert all(word in found[0]["message"] for word in words), found

        eventually(check)

    def request(self, headers=None, body=None):
        method, headers = "POST" if body else "GET", {"Host": self.hostname} | (headers or {})
        return exchange(host, self.address, 80, method, PATH, headers, body)


@pytest.fixture(scope="module")
def experimental(_api):
    definitions.apply(_api, "experimental", "httproutes")
    # The API server takes a moment to use a new schema, and until then drops unknown fields.
    spec = {"rules": [{"sessionPersistence": {"cookie": {}}}]}

    def check():
        route = _api.make("HTTPRoute", spec=spec)
        assert "sessionPersistence" in route.get()["spec"]["rules"][0]

    try:
        eventually(check)
        images.load(_api.cluster, lab.built("clients") / "authorizer.tar")
        yield _api
    finally:
        _api.clean()
        _api.cluster.clean()
        definitions.apply(_api, "standard", "httproutes")


@pytest.fixture(scope="module")
def gateway(experimental):
    return experimental.gateway()


@pytest.fixture(scope="module")
def servers(experimental):
    return Server(experimental), Server(experimental)


@pytest.fixture
def authorizer(servers):
    servers[0].answer_with()
    return servers[0]


@pytest.fixture
def backend(servers):
    servers[1].answer_with(body="from the backend")
    return servers[1]


@pytest.fixture
def guarded(gateway, backend, launcher):
    """Makes a site that has a filter before the backend."""
    launcher.shared()
    to_backend = rule(backend.service, port=PORTS["HTTP"])
    return lambda guard: Site(gateway, launcher, to_backend | {"filters": [guard]})


def options(headers, **fields):
    """Envoy's `HeaderValueOption` for each header."""
    return [{"header": {"key": key, "value": value}} | fields for key, value in headers.items()]


def assert_served(response):
    assert (response.status, response.text) == (200, "from the backend")


def attributes(authorizer):
    (question,) = authorizer.asked()
    assert "invalid" not in question, question
    return question["check"]["attributes"]


def test_grpc_is_told_the_request_and_its_client(guarded, authorizer, backend):
    site = guarded(authorizer.filter("GRPC"))
    with host.connect(site.address, 80) as stream:
        own_address = stream.getsockname()[0]

    assert_served(site.request({"Authorization": "Bearer key", "X-Team": "red"}, b"order"))

    told = attributes(authorizer)
    assert told["source"]["address"]["socket_address"]["address"] == own_address
    http = told["request"]["http"]
    assert (http["method"], http["scheme"]) == ("POST", "http")
    assert (http["host"], http["path"]) == (site.hostname, PATH)
    assert http["headers"].items() >= {"authorization": "Bearer key", "x-team": "red"}.items()
    assert int(http["size"]) == len(b"order")
    assert not http.keys() & {"body", "raw_body"}
    assert [b64decode(it["body"]) for it in backend.asked()] == [b"order"]


def test_grpc_is_told_only_the_allowed_headers(guarded, authorizer, backend):
    site = guarded(authorizer.filter("GRPC", allowedHeaders=["X-Team"]))

    assert_served(site.request({"Authorization": "Bearer key", "X-Team": "red"}))

    told = attributes(authorizer)["request"]["http"]["headers"]
    assert {name: value for name, value in told.items() if name[0] != ":"} == {"x-team": "red"}
    assert [it["headers"]["Authorization"] for it in backend.asked()] == [["Bearer key"]]


@pytest.mark.parametrize(
    ("body", "field"),
    [("grüße".encode(), "body"), (b"\xff\x00\xfe", "raw_body")],
    ids=["text", "binary"],
)
def test_grpc_is_told_a_forwarded_body(guarded, authorizer, backend, body, field):
    site = guarded(authorizer.filter("GRPC", forward_body=len(body)))

    assert_served(site.request(body=body))

    http = attributes(authorizer)["request"]["http"]
    told = {"body": http.get("body", "").encode(), "raw_body": b64decode(http.get("raw_body", ""))}
    assert told == {"body": b"", "raw_body": b""} | {field: body}
    assert [b64decode(it["body"]) for it in backend.asked()] == [body]


def test_grpc_edits_the_headers_of_a_request_that_it_allows(guarded, authorizer, backend):
    site = guarded(authorizer.filter("GRPC"))
    edits = {
        "headers": options({"x-user": "ada"}) + options({"x-team": "blue"}, append=True),
        "headers_to_remove": ["authorization"],
        "response_headers_to_add": options({"x-checked": "yes"}),
    }
    authorizer.answer_with(check={"status": {}, "ok_response": edits})

    response = site.request({"X-User": "forged", "X-Team": "red", "Authorization": "Bearer key"})

    assert_served(response)
    assert response.headers.get_all("X-Checked") == ["yes"]
    (headers,) = (it["headers"] for it in backend.asked())
    assert headers["X-User"] == ["ada"]
    assert headers["X-Team"] == ["red", "blue"]
    assert not headers.keys() & {"Authorization", "X-Checked"}


def test_grpc_edits_the_query(guarded, authorizer, backend):
    site = guarded(authorizer.filter("GRPC"))
    path, query = PATH.split("?")
    edits = {
        "query_parameters_to_set": [{"key": "user", "value": "a&b"}],
        "query_parameters_to_remove": [pair.partition("=")[0] for pair in query.split("&")],
    }
    authorizer.answer_with(check={"ok_response": edits})

    assert_served(site.request())

    assert [it["path"] for it in backend.asked()] == [f"{path}?user=a%26b"]


def test_grpc_denies_in_its_own_words_or_with_403(guarded, authorizer, backend):
    site = guarded(authorizer.filter("GRPC"))
    denied = {"status": {"code": PERMISSION_DENIED}}
    words = {
        "status": {"code": "Unauthorized"},
        "headers": options({"www-authenticate": "Bearer"}),
        "body": "who are you?",
    }

    authorizer.answer_with(check=denied | {"denied_response": words})
    response = site.request()
    assert (response.status, response.text) == (401, "who are you?")
    assert response.headers.get_all("WWW-Authenticate") == ["Bearer"]

    authorizer.answer_with(check=denied)
    assert site.request().status == 403
    assert backend.asked() == []


def test_an_error_of_grpc_lets_nothing_pass(guarded, authorizer, backend):
    site = guarded(authorizer.filter("GRPC"))
    authorizer.answer_with(error=UNAVAILABLE)

    assert site.request().status == 500

    assert len(authorizer.asked()) == 1

    authorizer.answer_with(check={"error_response": {"status": {"code": "ServiceUnavailable"}}})
    assert site.request().status == 503
    assert backend.asked() == []


def test_a_server_that_is_gone_lets_nothing_pass(guarded, experimental, backend):
    authorizer = Server(experimental)
    site = guarded(authorizer.filter("GRPC"))
    assert_served(site.request())
    backend.answer_with()

    experimental.delete("pods", authorizer.pod.name)

    site.wait_for_state("failing", authorizer.service.name, "no endpoint is ready")
    assert site.request().status == 500
    assert backend.asked() == []


def test_http_allows_with_200(guarded, authorizer, backend):
    settings = {"allowedHeaders": ["X-Team"], "allowedResponseHeaders": ["X-User"]}
    site = guarded(authorizer.filter("HTTP", path="/check", **settings))
    authorizer.answer_with(headers={"X-User": ["ada"], "X-Private": ["yes"]})
    sent = {"Authorization": "Bearer key", "X-Team": "red", "X-User": "forged"}

    assert_served(site.request(sent, b"order"))

    (told,), (passed,) = authorizer.asked(), backend.asked()
    assert (told["method"], told["host"], told["path"]) == ("POST", site.hostname, f"/check{PATH}")
    assert told["headers"] == {
        "Authorization": ["Bearer key"],
        "Content-Length": ["0"],
        "X-Team": ["red"],
    }
    assert (passed["path"], b64decode(passed["body"])) == (PATH, b"order")
    assert passed["headers"]["X-User"] == ["ada"]
    assert "X-Private" not in passed["headers"]


def test_http_denies_with_any_other_status(guarded, authorizer, backend):
    site = guarded(authorizer.filter("HTTP"))
    authorizer.answer_with(status=302, headers={"Location": ["/login"]}, body="log in first")

    response = site.request()

    assert (response.status, response.text) == (302, "log in first")
    assert response.headers.get_all("Location") == ["/login"]
    assert backend.asked() == []


def test_a_cookie_keeps_a_session_on_its_pod(experimental, gateway, launcher):
    launcher.shared()
    cluster, app = experimental.cluster, unique("shop")
    pods = {cluster.pod(app, cluster.control_plane).name for _ in range(2)}
    persistence = {"sessionPersistence": {"cookie": {"name": "basket"}}}
    site = Site(gateway, launcher, rule(experimental.backend(app=app)) | persistence)
    cookies = {}

    def start_a_session_on_each_pod():
        response = site.request()
        cookie = SimpleCookie(response.headers.get("Set-Cookie", ""))["basket"]
        assert cookie["path"] == "/"
        cookies[Answer.parse(response.text).pod] = cookie.value
        assert cookies.keys() == pods

    eventually(start_a_session_on_each_pod)

    for pod, value in cookies.items():
        responses = [site.request({"Cookie": f"other=1; basket={value}"}) for _ in range(10)]
        assert {Answer.parse(it.text).pod for it in responses} == {pod}
