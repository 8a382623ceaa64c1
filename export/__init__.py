"""The export configs that `--config` accepts by name. Installed as `bevperc_presets`."""
