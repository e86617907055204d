import platform
import subprocess
import sys

import pytest

# Prints the page faults of the third pass over 128 MiB, in blocks the size of feature maps.
PASSES = """
import resource, sys
from mmillume.ops.heap import keep_freed_memory

assert sys.argv[1] == "False" or keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**20 for _ in range(64)] + [b"x" * 2**26]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_used_again_without_page_faults():
    kept, returned = (
        int(subprocess.check_output([sys.executable, "-c", PASSES, str(keep)]))
        for keep in (True, False)
    )
    assert 10 * kept < returned
