"""Sets up the local model, and prints where it is."""

import sys

from . import SetupError, install

try:
    installation = install()
except SetupError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit("Interrupted. Run it again to go on from the last finished step.")

print(f"cache   {installation.root}")
print(f"server  {installation.server}")
print(f"model   {installation.model}")
