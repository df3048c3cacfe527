"""The files of native/endpoint/ use each other in one direction."""

import re

from support import ROOT

FOLDER = ROOT / "native/endpoint"


def test_each_file_includes_only_those_before_it():
    listed = re.search(r"in this order:(.*?)\*/", (FOLDER / "module.c").read_text(), re.S)[1]
    order = re.findall(r"\w+", listed)
    assert sorted(order) == sorted({file.stem for file in FOLDER.glob("*.[ch]")})
    for file in FOLDER.glob("*.[ch]"):
        for name in re.findall(r'#include "endpoint/(\w+)\.h"', file.read_text()):
            assert order.index(name) <= order.index(file.stem), (file.name, name)
