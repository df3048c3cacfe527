import signal

import pytest

# A shell starts a background job with Ctrl-C ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from device_support import lack_of_gpu

        if reason := lack_of_gpu():
            pytest.skip(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Divide the tests among pytest-xdist's processes so that no fixture is made twice.

    The tests of one file stay together. So do those of the lab, which then boots once. They take
    the longest, so they start first.
    """
    if not config.pluginmanager.hasplugin("xdist"):
        return
    items.sort(key=lambda item: not item.get_closest_marker("lab"))
    for item in items:
        group = "lab" if item.get_closest_marker("lab") else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
