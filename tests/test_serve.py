"""The server, through the real Triton client, on loopback."""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException

from radioar_engine import InputError
from radioar_engine.serve import protocol
from support import town

INFER = "/v2/models/radioar/infer"


@contextmanager
def serving(*args, token=""):
    command = [sys.executable, "-m", "radioar_engine", "serve", "--port", "0", *args]
    environment = os.environ | {"RADIOAR_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            process.address = process.stdout.readline().split("//")[1].split("/")[0]
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def address():
    with serving("--max-request-mb", "1") as process:
        yield process.address


def inputs(sites, binary=True):
    arrays = {"buildings": ("UINT8", np.uint8(town())), "tx": ("INT32", np.int32(sites))}
    return [
        triton.InferInput(name, array.shape, kind).set_data_from_numpy(array, binary)
        for name, (kind, array) in arrays.items()
    ]


def message(sites):
    body, length = triton.InferenceServerClient.generate_request_body(inputs(sites))
    return body, {protocol.HEADER_LENGTH: str(length)}


def send(address, path, body=None, headers=None):
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()


def hold_a_place(address):
    """A request that is admitted, and waits for its last byte."""
    body, headers = message([(20, 20)])
    connection = http.client.HTTPConnection(address, timeout=60)
    connection.request("POST", INFER, body[:-1], headers | {"Content-Length": str(len(body))})
    while b"radioar_queue 1.0" not in send(address, "/metrics")[1]:
        time.sleep(0.01)
    return connection, body[-1:]


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_the_in_process_answer(address, engine, binary):
    sites, names = [(20, 20), (120, 80)], ("path_gain_db", "sinr_db", "best_server")
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_live()
        assert client.is_model_ready("radioar")
        assert client.get_model_metadata("radioar")["inputs"][1]["name"] == "tx"
        wanted = [triton.InferRequestedOutput(name, binary) for name in names]
        settings = {"request_id": "7", "parameters": {"noise_figure_db": 5}}
        reply = client.infer("radioar", inputs(sites, binary), outputs=wanted, **settings)
    result = engine.predict(town(), sites)
    assert reply.get_response()["id"] == "7"
    assert np.array_equal(reply.as_numpy("path_gain_db"), result.path_gain_db)
    assert np.array_equal(reply.as_numpy("sinr_db"), result.sinr_db(noise_figure_db=5))
    assert np.array_equal(reply.as_numpy("best_server"), result.best_server(noise_figure_db=5))


def test_concurrent_requests_get_their_own_answers_beside_bad_ones(address, engine):
    sites = [(60, 55) if i % 5 == 0 else (i, 2 * i + 100) for i in range(20)]
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda tx: send(address, INFER, *message([tx])), sites))
    for tx, (status, body) in zip(sites, replies, strict=True):
        if tx == (60, 55):
            assert (status, b"inside a building" in body) == (400, True)
        else:
            expected = engine.predict(town(), tx).path_gain_db.ravel()
            np.testing.assert_allclose(np.frombuffer(body[-4 * 65536 :], "f4"), expected, atol=1e-3)
    assert b'radioar_requests_total{status="400"}' in send(address, "/metrics")[1]


def test_bad_requests_name_the_cause(address):
    with triton.InferenceServerClient(address) as client:
        with pytest.raises(InferenceServerException, match="/v2/models/radioar"):
            client.infer("other", inputs([(1, 1)]))
        with pytest.raises(InferenceServerException, match="1,000 transmitters"):
            client.infer("radioar", inputs([(1, 1)] * 1001))
    assert send(address, INFER, b"{")[0] == 400
    assert send(address, INFER, b"", {"Content-Length": str(2 << 20)})[0] == 413
    assert send(address, INFER, b"{}", {"Origin": "null"})[0] == 403


values = st.sampled_from(
    [None, -1, 0, 2, 10**30, 1e308, "", "FP16", "BYTES", [], [[1], 2], [-1], {}]
)


@given(
    st.sampled_from(["name", "datatype", "shape", "data", "parameters"]), st.integers(0, 1), values
)
def test_any_field_of_a_request_decodes_or_is_an_input_error(field, index, value):
    tensors = [
        {"name": "buildings", "datatype": "UINT8", "shape": [1, 2], "data": [0, 1]},
        {"name": "tx", "datatype": "INT32", "shape": [1, 2], "data": [0, 0]},
    ]
    tensors[index][field] = value
    try:
        request = protocol.decode(json.dumps({"inputs": tensors}).encode(), None)
    except InputError:
        return
    assert (request.scene.shape, len(request.sites)) == ((1, 2), 1)


def test_another_address_needs_a_token(cli, monkeypatch):
    monkeypatch.delenv("RADIOAR_TOKEN", raising=False)
    cli("serve", "--host", "0.0.0.0", fails="needs a token")


def test_a_token_guards_all_but_health():
    with serving(token="sesame") as server:
        body, headers = message([(20, 20)])
        assert send(server.address, "/v2/health/ready")[0] == 200
        assert send(server.address, "/metrics")[0] == 401
        for token, status in (("sesam", 401), ("sesame", 200)):
            headers["Authorization"] = f"Bearer {token}"
            assert send(server.address, INFER, body, headers)[0] == status


def test_overload_is_refused_at_once_and_sigterm_drains():
    with serving("--max-queue", "1") as server:
        connection, rest = hold_a_place(server.address)
        status, body = send(server.address, INFER, *message([(1, 1)]))
        assert (status, b"overloaded" in body) == (503, True)
        server.send_signal(signal.SIGTERM)
        while send(server.address, "/v2/health/ready")[0] == 200:
            time.sleep(0.01)
        with closing(connection):
            connection.send(rest)
            reply = connection.getresponse()
            assert (reply.status, len(reply.read()) > 4 * 65536) == (200, True)
        assert server.wait(30) == 0
