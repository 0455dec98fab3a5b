"""From a table of ratings to a checked recommender and each user's top items. Needs pandas.

python examples/recommend.py ratings.csv user film stars
"""

import sys

import numpy as np
import pandas as pd
from csv_files import read_rows

from sklearn_decentral import CPDecomposition, SparseTensor

path, user, item, rating = sys.argv[1:]
table = pd.DataFrame(read_rows(path, [user, item, rating]), columns=[user, item, rating])
table[rating] = table[rating].str.replace(",", ".").astype(float)


def as_tensor(rows):
    return SparseTensor.from_dataframe(rows, [user, item], rating, aggregate="mean")


model = CPDecomposition(20, unlisted="missing", random_state=0)
hidden = table.sample(frac=0.1, random_state=0)
errors = model.fit(as_tensor(table.drop(hidden.index))).predict_entries(hidden) - hidden[rating]
print(f"Held-out RMSE: {np.sqrt(np.mean(errors**2)):.3f}; of the mean: {hidden[rating].std():.3f}")

X = as_tensor(table)
print(model.fit(X).recommend(X, n=3).head(9).round(2))

# A newcomer needs no new fit. This one has rated as the first user did, but only five items.
newcomer = table[table[user] == table[user][0]].head(5).assign(**{user: "a newcomer"})
print(model.recommend(as_tensor(newcomer), n=3).round(2))
