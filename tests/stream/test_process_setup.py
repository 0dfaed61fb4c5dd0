import subprocess
import sys

SCRIPT = """
import sys
from consense.stream.process_setup import configure_process

configure_process()
import numpy, scipy.sparse

print("numpy.f2py.f2py2e" in sys.modules, numpy.polynomial.Polynomial([1, 2])(3))
"""


def test_unused_numpy_subpackages_load_at_first_use():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == ["False", "7.0"]
