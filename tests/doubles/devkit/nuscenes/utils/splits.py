def create_splits_scenes():
    return {"mini_val": ["scene-0103", "scene-0916"]}
