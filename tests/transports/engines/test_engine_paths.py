"""How a path is read from UCX's words, and held against made-up counters."""

import socket
from concurrent.futures import ThreadPoolExecutor

import made_records as made
import pytest

from lanebench.tools.report import terminal
from lanebench.transports.engines.shared import ucx_text
from lanebench.transports.engines.shared.path import PathCheck
from lanebench.transports.meeting.wire import Wire

LANES = """
#   lane[0]:  2:rc_mlx5/mlx5_0:1.0 md[2]  -> md[2]/ib/sysdev[255] rma_bw#0 am am_bw#0
#   lane[1]:  3:sysv/memory.0 md[3]       -> md[3]/sysv/sysdev[255] amo#0
#   lane[2]:  5:cma/memory.0 md[4]        -> md[4]/cma/sysdev[255] rma_bw#1
#   lane[3]:  1:tcp/eth0.0 md[1]          -> md[1]/tcp/sysdev[255] keepalive wireup
#       tag_send: 0..<egr/short>..93..<egr/bcopy>..8256..<rndv>..(inf)
#         put[1]: 0..<short>..4294967296..<bcopy>..(inf)
operation: flags:0x40 <no debug info>
"""
TABLES = """
| ours inter-node cfg#1                                              |
| remote memory read by ucp_get*(multi) into host memory from host   |
|   0..16383 | software emulation | tcp/eth0                         |
|   16K..inf | zero-copy | 50% on rc_mlx5/mlx5_0:1/path0 and 50% on dc_mlx5/mlx5_1:1 |
| ours inter-node cfg#1                                              |
| active message by ucp_am_send* from host memory                    |
|     0..inf | short              | ud_mlx5/mlx5_0:1                 |
| ours self cfg#0                                                    |
| remote memory read by ucp_get* into host memory from host          |
|     0..inf | zero-copy          | cma/memory                       |
| theirs inter-node cfg#1                                            |
| remote memory write by ucp_put* from host memory to host           |
|     0..inf | zero-copy          | cma/memory                       |
"""
OURS = ucx_text.tables_of("ours", TABLES)


@pytest.mark.parametrize(
    ("text", "question", "path"),
    [
        (LANES, ("message", 8255), ["rc_mlx5"]),
        (LANES, ("message", 8256), ["rc_mlx5", "cma"]),
        (LANES, ("PUT", 8, True), ["sysv"]),
        (LANES, ("PUT", 8, False), ["rc_mlx5"]),
        (OURS, ("GET", 16383), ["tcp"]),
        (OURS, ("GET", 16384), ["rc_mlx5", "dc_mlx5"]),
        (OURS, ("PUT", 8), []),
        ("operation: {cb} get length 8 zero-copy cma/memory 8.7 MB/s 4 us", ("GET", 8), ["cma"]),
        ("", ("message", 8), []),
    ],
)
def test_the_path_depends_on_the_operation_and_its_size(text, question, path):
    assert ucx_text.path_in(text, *question) == path


def count(root, rdma_bytes, network_bytes):
    files = {
        "net/eth0/statistics/tx_bytes": network_bytes,
        "net/lo/statistics/tx_bytes": 10**9 * bool(network_bytes),
    }
    port = "infiniband/mlx5_0/ports/1"
    files |= {f"{port}/state": "4: ACTIVE", f"{port}/counters/port_rcv_data": 0}
    files[f"{port}/counters/port_xmit_data"] = "N/A" if rdma_bytes is None else rdma_bytes // 4
    for name, value in files.items():
        (file := root / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{value}\n")


def checks(*roots):
    with (
        socket.create_server(("127.0.0.1", 0)) as door,
        ThreadPoolExecutor(2) as pool,
        socket.create_connection(door.getsockname()) as near,
        door.accept()[0] as far,
    ):
        wires = [Wire(each, "the peer") for each in (near, far)]
        return list(pool.map(PathCheck, ["ucx"] * 2, wires, [30] * 2, roots))


@pytest.mark.parametrize(
    ("path", "rdma_bytes", "network_bytes", "codes"),
    [
        (["rc_mlx5"], 10**6, 900, []),
        (["rc_mlx5"], None, 900, []),
        (["rc_mlx5"], 400, 10**6, ["tcp_fallback", "path_contradicted"]),
        (["rc_mlx5"], 400, 900, []),
        (["sysv"], 0, 10**6, []),
        (["tcp"], 0, 10**6, ["tcp_fallback"]),
        (["tcp"], 10**6, 900, ["tcp_fallback", "path_contradicted"]),
        ([], 0, 10**6, ["tcp_fallback"]),
        ([], 10**6, 900, []),
    ],
)
def test_the_counters_can_refute_an_engine(tmp_path, path, rdma_bytes, network_bytes, codes):
    count(tmp_path, 0, 0)
    check, _ = checks(tmp_path, tmp_path)
    check.between_hosts = True
    count(tmp_path, rdma_bytes, network_bytes)
    report = check.report(path, 10**6, {})
    assert [code for code, _ in report.warnings] == codes
    assert report.facts["counters"]["rdma_bytes"] == rdma_bytes


def test_tcp_is_a_fallback_only_if_some_end_has_an_rdma_port(tmp_path):
    count(card := tmp_path / "card", 0, 0)
    assert not checks(tmp_path, tmp_path)[0].report(["tcp"], 10**6, {}).warnings
    for check in checks(tmp_path, card):
        ((_, message),) = check.report(["tcp"], 10**6, {}).warnings
        assert "mlx5_0:1" in message and "no active RDMA port" in message


def test_a_fallback_is_the_first_line_of_the_answer(capsys):
    fallback = {"code": "tcp_fallback", "message": "ucx sent its bytes by TCP."}
    slow = made.result(9000, transport="ucx", path="tcp", warnings=[fallback])
    terminal.show(made.record([made.result(transport="rdma", path="rdma"), slow]))
    first, *rest = capsys.readouterr().out.strip().splitlines()
    assert "ucx sent its bytes by TCP." in first
    assert any(line.split()[-1:] == ["tcp"] and "ucx" in line for line in rest)
