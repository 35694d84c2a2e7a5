"""Times rowjit beside every peer, all called from Python. bench/runner says on what."""

import ctypes
import os

# Before any other, as oneDNN may bring a newer C++ library than the system's.
LIBRARY = ctypes.PyDLL(os.environ["PEERS_LIBRARY"])
