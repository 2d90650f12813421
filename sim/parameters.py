"""The values that a bench is given. This module imports little, so a simulator starts quickly."""

import json
import os
from pathlib import Path
from typing import Any

PARAMETERS_FILE = "parameters.json"
PARAMETERS_VARIABLE = "SPIKEFOLD_BENCH_PARAMETERS"


def parameters() -> dict[str, Any]:
    """The ``parameters`` that ``simulate`` was given. Call it inside the simulator."""
    return json.loads(Path(os.environ[PARAMETERS_VARIABLE]).read_bytes())
