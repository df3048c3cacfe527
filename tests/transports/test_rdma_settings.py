import pytest

import lanebench
from lanebench.errors import ConfigurationError, UsageError
from lanebench.transports.rdma.queues import Card
from lanebench.transports.rdma.settings import Settings

CARD = {
    "qp_numbers": [17, 18],
    "psn": 5,
    "lid": 0,
    "gid": "0000:0000:0000:0000:0000:ffff:7f00:0001",
    "path": "far rxe0 port 1",
    "ethernet": True,
    "is_global": True,
    "mtu_bytes": 1024,
    "read_depth": 16,
    "ring_address": 1 << 40,
    "ring_key": 7,
    "rate_bits_per_s": 0,
    "emulated": True,
    "pkeys": [0x8001],
    "knock_address": 1 << 41,
    "knock_key": 8,
}


def test_text_and_parsed_values_mean_the_same():
    text = {"verb": "SEND", "gid_index": "0", "mtu": "1024", "relaxed_ordering": "true"}
    parsed = {"verb": "send", "gid_index": 0, "mtu": 1024, "relaxed_ordering": True, "sl": None}
    for each in map(Settings, (text, parsed)):
        assert (each.verb, each.gid_index, each.mtu) == ("send", 0, 1024)
        assert (each.relaxed_ordering, each.sl, each.device) == (True, 0, None)


@pytest.mark.parametrize(
    "query",
    [
        "verb=push",
        "qps=0",
        "qps=65",
        "mtu=1500",
        "sl=16",
        "tclass=-1",
        "loop=c",
        "ib_port=x",
        "inline=2KiB",
        "pkey_index=-1",
    ],
)
def test_a_bad_setting_is_named_before_any_device_is_needed(query):
    for opener in (lanebench.listen, lanebench.connect):
        with pytest.raises(ConfigurationError, match=f"^{query.partition('=')[0]}: "):
            opener(f"rdma://127.0.0.1:0?{query}")


def test_a_url_names_its_own_end_only():
    with pytest.raises(UsageError, match="no setting 'peer_device'"):
        lanebench.connect("rdma://127.0.0.1:0?peer_device=mlx5_1")


def test_the_peer_sets_only_what_is_shared_and_only_within_range():
    agreed = Settings({"tclass": 8}).agree(
        {"verb": "read", "tclass": 16, "device": "x", "loop": "c"}
    )
    assert (agreed.verb, agreed.tclass, agreed.device, agreed.loop) == ("read", 8, None, None)
    with pytest.raises(ConfigurationError):
        Settings({}).agree({"qps": 10**6})


@pytest.mark.parametrize("field", CARD)
@pytest.mark.parametrize("value", [None, -1, 1 << 64, 1.5, "\x1b[2J", [], [1, "2"], {}])
def test_a_card_with_any_impossible_field_is_refused(field, value):
    assert Card.parse(CARD, 2) == Card(**CARD)
    assert Card.parse(CARD | {field: value}, 2) is None
