"""The code bases that train BEVFusion. Each file has one's config layout, checkpoint keys and box convention."""

from bevperc.models.bevfusion.lineages import awml, mit, mmdet3d

# A config or checkpoint belongs to the first that claims it.
LINEAGES = {
    "awml": awml.LINEAGE,
    "mmdet3d-converted": mmdet3d.CONVERTED,
    "mmdet3d": mmdet3d.LINEAGE,
    "mit": mit.LINEAGE,
}
