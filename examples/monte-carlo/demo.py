"""Deploys the runner, and runs pricing.py under soam-bridge up.

Run it with a Python that has opengris-scaler, in a shell where SOAM_HOME names a grid.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

APPLICATION = "MonteCarlo"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--soam-bridge", default="soam-bridge", help="the soam-bridge command")
soam_bridge = parser.parse_args().soam_bridge

if status := subprocess.call([soam_bridge, "deploy", APPLICATION, "--python", sys.executable]):
    sys.exit(status)
pricing = str(Path(__file__).with_name("pricing.py"))
os.execvp(soam_bridge, [soam_bridge, "up", APPLICATION, "--", sys.executable, pricing])
