"""The models, each as a list of stages behind the `Model` contract."""

from bevperc.config import Config, Sparse4DConfig
from bevperc.models.base import Model
from bevperc.models.bevfusion.model import BevFusion
from bevperc.models.sparse4d.model import Sparse4D


def create_model(config: Config) -> Model:
    return Sparse4D(config) if isinstance(config, Sparse4DConfig) else BevFusion(config)
