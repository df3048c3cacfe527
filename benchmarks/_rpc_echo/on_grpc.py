"""With MODE, serves and prints its port. With MODE PORT BYTES SECONDS, prints the mean ns."""

import queue
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.wrappers_pb2 import BytesValue

PARSE, SERIALISE = BytesValue.FromString, BytesValue.SerializeToString
OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def serve() -> None:
    methods = {
        "unary": grpc.unary_unary_rpc_method_handler(lambda one, _: one, PARSE, SERIALISE),
        "stream": grpc.stream_stream_rpc_method_handler(lambda all_, _: all_, PARSE, SERIALISE),
    }
    handlers = [grpc.method_handlers_generic_handler("Echo", methods)]
    server = grpc.server(ThreadPoolExecutor(1), handlers, options=OPTIONS)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(None)


def measure(mode: str, port: str, size: str, duration_s: str) -> None:
    with grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS) as channel:
        if mode == "unary":
            call = channel.unary_unary("/Echo/unary", SERIALISE, PARSE)
        else:
            requests: queue.SimpleQueue[BytesValue] = queue.SimpleQueue()
            stream = channel.stream_stream("/Echo/stream", SERIALISE, PARSE)
            replies = stream(iter(requests.get, None))

            def call(request: BytesValue) -> object:
                requests.put(request)
                return next(replies)

        payload = b"x" * int(size)
        for seconds in (0.05, float(duration_s)):
            start, calls = time.monotonic(), 0
            while (spent_s := time.monotonic() - start) < seconds:
                assert len(call(BytesValue(value=payload)).value) == len(payload)
                calls += 1
        print(spent_s / calls * 1e9)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[2:] else serve()
