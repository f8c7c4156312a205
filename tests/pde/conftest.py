import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # for pde_cases, which mpirun also runs as a script
