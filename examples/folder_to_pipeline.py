"""From a folder of Parquet or CSV files to a tuned pipeline, on a local cluster. Needs Dask.

    python examples/folder_to_pipeline.py customers/ churned

This script never holds the table. For a real cluster, give its address to Client.
"""

import argparse
from pathlib import Path

import dask.dataframe as dd
from distributed import Client
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_decentral import DPSGDClassifier
from sklearn_decentral.model_selection import ShardedSearchCV
from sklearn_decentral.preprocessing import Pooled


def read_folder(folder):
    if files := sorted(folder.glob("*.parquet")):
        return dd.read_parquet(files)
    if files := sorted(folder.glob("*.csv")):
        return dd.read_csv(files, encoding="utf-8-sig", assume_missing=True, blocksize=None)
    raise SystemExit(f"{folder} has no .parquet or .csv files.")


def tune(table, target):
    table = table.dropna(subset=[target])
    X, y = table.drop(columns=target), table[target]
    numbers = list(X.select_dtypes("number").columns)
    texts = [name for name in X.columns if name not in numbers]
    X = X.assign(**{name: X[name].astype("string").fillna("missing") for name in texts})
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), texts),
    )
    pipeline = make_pipeline(
        Pooled(columns, backend="dask"), DPSGDClassifier(backend="dask", random_state=0)
    )
    search = ShardedSearchCV(pipeline, {"dpsgdclassifier__alpha": [1e-4, 1e-2]}, cv=3).fit(X, y)
    print(f"Best: {search.best_params_}; cross-validated accuracy {search.best_score_:.1%}")
    print("Features:", *search.best_estimator_[0].get_feature_names_out())
    print("First predictions:", *search.predict(X).blocks[0].compute()[:5])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("target", help="the column of classes")
    arguments = parser.parse_args()
    table = read_folder(arguments.folder.absolute())
    if arguments.target not in table.columns:
        parser.error(f"there is no column {arguments.target!r}, only {list(table.columns)}")
    # Bound to loopback, the cluster is closed to other hosts.
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        tune(table, arguments.target)
