"""Runs crowd-kit in its own environment. Reads one JSON request per line and writes one response per line.

A request is [aggregator name, votes], where a vote is [task, worker, label] and tasks and labels are integers.
The response is [label, probability] of each task's most probable label, in task order.
"""

import json
import sys
import warnings

import pandas as pd
from crowdkit import aggregation
from sklearn.base import BaseEstimator


class Wawa(aggregation.Wawa, BaseEstimator):
    """Adds the estimator tags that scikit-learn's `check_is_fitted` requires and crowd-kit 1.4.2 lacks."""


AGGREGATORS = {
    "DawidSkene": aggregation.DawidSkene,
    "OneCoinDawidSkene": aggregation.OneCoinDawidSkene,
    "Wawa": Wawa,
}

warnings.simplefilter("ignore")
for line in sys.stdin:
    name, votes = json.loads(line)
    aggregator = AGGREGATORS[name]()
    table = pd.DataFrame(votes, columns=["task", "worker", "label"])
    probabilities = aggregator.fit_predict_proba(table).sort_index()
    response = zip(probabilities.idxmax(axis=1).tolist(), probabilities.max(axis=1).tolist())
    print(json.dumps(list(response)), flush=True)
