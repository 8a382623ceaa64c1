"""A training config, read by the lineage that wrote it."""

from bevperc.config.fields import Settings
from bevperc.config.section import Section
from bevperc.models.bevfusion.lineages import LINEAGES


def read_training(model: Section, dataset: Section) -> Settings:
    return next(lineage for lineage in LINEAGES.values() if lineage.claims_config(model)).read_config(model, dataset)
