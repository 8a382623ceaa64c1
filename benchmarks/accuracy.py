"""What each precision costs a demo model, on drives that neither training nor calibration saw. Prints table rows."""

import argparse
import tempfile
from pathlib import Path

from bevperc import Engine
from bevperc.demo import CLASSES, drive
from bevperc.evaluation.agreement import ResultAgreement, Tolerance, lowest_share
from bevperc.evaluation.scores import AveragePrecision, MapIou
from bevperc.evaluation.track_scores import TrackScores
from bevperc.export import export

SEEDS, FRAMES = range(100, 106), 30
CALIBRATION_SEEDS, CALIBRATION_FRAMES = range(1, 5), 8
BACKENDS = {"fp32": "onnxruntime", "fp16": "torch", "int8": "onnxruntime"}  # Only torch really rounds to fp16.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    preset, drives = parser.parse_args().preset, [pair for seed in SEEDS for pair in drive(seed, FRAMES)]
    calibration = [frame for seed in CALIBRATION_SEEDS for frame, _ in drive(seed, CALIBRATION_FRAMES)]
    results = {}
    print("| Precision | mAP | Map IoU | Ids kept | Lowest agreement with fp32 |")
    for precision, backend in BACKENDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            frames = calibration if precision == "int8" else None
            bundle = export(preset, Path(scratch, "bundle"), precision=precision, calibration=frames)
            with Engine(bundle, backend, device="cpu", track=True) as engine:
                results[precision] = [engine.run(frame) for frame, _ in drives]
        found, overlap, tracks = AveragePrecision(CLASSES), MapIou([0.5]), TrackScores()
        agreement = ResultAgreement(CLASSES, Tolerance())
        for (frame, truth), result, exact in zip(drives, results[precision], results["fp32"], strict=True):
            assert frame.scene and result.boxes is not None and truth.boxes is not None and truth.map
            found.add(result.boxes, truth.boxes)
            tracks.add(frame.scene, result.boxes, truth.boxes)
            agreement.add(frame.scene, result, exact)
            if result.map:
                overlap.add(result.map, truth.map)
        ious = ", ".join(f"{row['IoU']:.3f}" for row in overlap.figures()["classes"].values())
        shares = f"{tracks.figures()['ids kept']:.1%} | {lowest_share(agreement.figures()):.1%}"
        print(f"| {precision} | {found.figures()['mAP']:.3f} | {ious} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
