from torch import Tensor


def find_top_rows(scores: Tensor, count: int) -> Tensor:
    return scores.topk(count).indices
