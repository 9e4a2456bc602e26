"""Time one algorithm of universal-portfolios, in its environment: peer_worker.py RELATIVES.npy CLASS PARAMETERS_JSON"""

import json
import sys
import time

import numpy as np
import pandas as pd
from universal import algos

TIME_BUDGET_SECONDS, MAX_RUN_COUNT = 2, 5

relatives_path, class_name, parameters_json = sys.argv[1:]
relatives = np.load(relatives_path)
prices = pd.DataFrame(np.vstack([np.ones(relatives.shape[1]), relatives]).cumprod(axis=0))
durations = []
while sum(durations) < TIME_BUDGET_SECONDS and len(durations) < MAX_RUN_COUNT:
    algorithm = getattr(algos, class_name)(**json.loads(parameters_json))
    start_time = time.perf_counter()
    result = algorithm.run(prices)
    durations.append(time.perf_counter() - start_time)
print(json.dumps([min(durations), result.total_wealth]))
