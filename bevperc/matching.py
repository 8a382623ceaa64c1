"""Pairing two sets one to one."""

import numpy as np


def match_greedily(costs: np.ndarray, *, row_by_row: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the pairs. The cheapest go first, and one of infinite cost never does.

    With `row_by_row`, each row in turn takes its cheapest free column, which is how average precision is defined.
    """
    rows, columns = np.nonzero(np.isfinite(costs))
    order = np.lexsort((costs[rows, columns], rows) if row_by_row else (costs[rows, columns],))
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return np.array(list(pairs), int), np.array(list(pairs.values()), int)
