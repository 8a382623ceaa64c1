"""A test double for the devkit's table reader, so that conformance can run on a machine that lacks the devkit."""

import json
from pathlib import Path

TABLES = ["scene", "sample", "sample_data", "sensor", "calibrated_sensor", "ego_pose"]


class NuScenes:
    def __init__(self, version, dataroot, verbose):
        tables = {name: json.loads(Path(dataroot, version, f"{name}.json").read_bytes()) for name in TABLES}
        self._records = {(name, record["token"]): record for name in TABLES for record in tables[name]}
        self.scene, self.sample = tables["scene"], tables["sample"]
        for data in tables["sample_data"]:
            if data["is_key_frame"]:
                sensor = self.get(
                    "sensor", self.get("calibrated_sensor", data["calibrated_sensor_token"])["sensor_token"]
                )
                self.get("sample", data["sample_token"]).setdefault("data", {})[sensor["channel"]] = data["token"]

    def get(self, table_name, token):
        return self._records[table_name, token]
