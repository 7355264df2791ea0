"""A ZeroMQ request-reply service. Needs pyzmq.

    python examples/zeromq_service.py BUILDINGS.png ipc://radioar.sock

A request is one JSON frame, {"tx": [[x, y], ...]}. The reply is a JSON frame with "shape" and a
frame of float32 path gains in dB, or one JSON frame with "error". ZeroMQ checks no identity, so
bind only to ipc:// or to loopback.
"""

import json
import sys

import zmq

from radioar_engine import Engine, RadioARError, load_scene

MAX_REQUEST_BYTES, MAX_SITES = 1 << 16, 64

scene = load_scene(sys.argv[1])
with Engine() as engine, zmq.Context() as context, context.socket(zmq.REP) as socket:
    socket.maxmsgsize = MAX_REQUEST_BYTES
    socket.bind(sys.argv[2])
    print("ready", flush=True)
    while True:
        request = socket.recv_multipart()[0]
        try:
            sites = json.loads(request)["tx"]
            if len(sites) > MAX_SITES:
                raise ValueError(f"Send at most {MAX_SITES} transmitters.")
            gain_db = engine.predict(scene, sites).path_gain_db
        except (RadioARError, ValueError, KeyError, TypeError, RecursionError) as error:
            socket.send_json({"error": f"{type(error).__name__}: {error}"})
        else:
            socket.send_multipart([json.dumps({"shape": gain_db.shape}).encode(), gain_db.data])
