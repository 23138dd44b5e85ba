"""The plain supervised training that benchmarks start from."""

import torch


def train_one_cycle(model, images, labels, *, epochs: int, batch_size: int, peak_rate: float):
    """Adam on shuffled batches, with a one-cycle schedule. Returns the model, ready to evaluate."""
    batches = [b for _ in range(epochs) for b in torch.randperm(len(labels)).split(batch_size)]
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, peak_rate, total_steps=len(batches))
    for rows in batches:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()
