"""An embedding table that one thread serves to many clients.

    python server.py shm://embeddings [ROWS] [WIDTH]

A request is an array of row numbers, of any shape, and its reply is those rows. A request that
makes no sense costs its client the connection, and nobody else anything.
"""

import contextlib
import sys

import numpy as np

import lanebench

#: A client that does not read its replies must not hold the others up for long.
REPLY_TIMEOUT_S = 5
#: Nor may a client make the server take any amount of memory.
MAX_MESSAGE_BYTES = 16 << 20


def serve(url, table):
    with lanebench.listen(url, max_message_bytes=MAX_MESSAGE_BYTES) as listener:
        print(f"serving {len(table)} rows at {listener.url}", flush=True)
        channels = []
        while True:
            for ready in lanebench.wait([listener, *channels]):
                if ready is listener:
                    channels.append(listener.accept())
                elif not answer(ready, table):
                    channels.remove(ready)
                    with contextlib.suppress(lanebench.LanebenchError):
                        ready.close()


def answer(channel, table):
    """Whether to keep the client."""
    try:
        with channel.receive_array() as keys:
            if keys.size * table[0].nbytes > channel.max_message_bytes:
                raise IndexError(f"{keys.size} rows are too many for one reply")
            rows = table.take(keys, axis=0)
        channel.send_array(rows, REPLY_TIMEOUT_S)
    except ConnectionError:
        return False
    except (lanebench.LanebenchError, IndexError, TypeError) as error:
        print(f"dropped a client: {error}", file=sys.stderr, flush=True)
        return False
    return True


def make_table(rows=100_000, width=64):
    return np.random.default_rng(0).random((rows, width), np.float32)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        serve(sys.argv[1], make_table(*map(int, sys.argv[2:])))
