"""The models, each as a list of stages behind the `Model` contract."""

from bevperc.config import Config
from bevperc.models.base import Model
from bevperc.models.sparse4d.model import Sparse4D


def create_model(config: Config) -> Model:
    return Sparse4D(config)
