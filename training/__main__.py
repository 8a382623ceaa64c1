"""`python -m training bevfusion` or `sparse4d` trains that demo preset, and replaces its checkpoint."""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from training.bevfusion import BevFusionTrainee
from training.optimizer import Muon
from training.sparse4d import Sparse4DTrainee
from training.trainee import Trainee

PRESETS = Path(__file__).parents[1] / "export"
TRAINEES = {"bevfusion": BevFusionTrainee, "sparse4d": Sparse4DTrainee}
LEARNING_RATE = 3e-3
WARM_UP, COOL_DOWN = 0.02, 0.6  # Shares of the steps.
# One frame's statistics are not those that inference uses, so the last steps run with the batch norms frozen.
FROZEN_NORMS = 0.4
REPORT_EVERY = 250


def train(trainee: Trainee, steps: int, out: Path) -> None:
    matrices = [weight for weight in trainee.parameters() if Muon.suits(weight)]
    others = [weight for weight in trainee.parameters() if not Muon.suits(weight)]
    optimizers = Muon(matrices), torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)
    history = defaultdict(list)
    for step in range(1, steps + 1):
        if step == round(steps * (1 - FROZEN_NORMS)):
            trainee.eval()  # There is no dropout, so that is all that this changes.
        for losses in trainee.losses():
            torch.stack(list(losses.values())).sum().backward()
            for name, loss in losses.items():
                history[name].append(loss.item())
        nn.utils.clip_grad_norm_(trainee.parameters(), 1.0, error_if_nonfinite=True)
        rate = LEARNING_RATE * min(1, step / steps / WARM_UP, (1 - step / steps) / COOL_DOWN)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        if step % REPORT_EVERY == 0 or step == steps:
            torch.save(trainee.checkpoint(), out)
            means = "  ".join(f"{name} {np.mean(values):.3f}" for name, values in history.items())
            print(f"step {step}  CPU {time.process_time():.0f} s  seeds to {trainee.last_seed}  {means}", flush=True)
            history.clear()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("model", choices=TRAINEES)
    parser.add_argument("--steps", type=int, help="instead of the number that the committed weights had")
    parser.add_argument("--out", type=Path, help="instead of the preset's checkpoint")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    preset = PRESETS / f"{options.model}-demo.yaml"
    trainee = TRAINEES[options.model](preset)
    train(trainee, options.steps or trainee.steps, options.out or preset.with_suffix(".pth"))


if __name__ == "__main__":
    main()
