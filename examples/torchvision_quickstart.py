"""Find the images that a pretrained network should send to review, in a folder of your own.

    python examples/torchvision_quickstart.py FOLDER --model resnet18
    python examples/torchvision_quickstart.py FOLDER --model timm/resnet18.a1_in1k

FOLDER has one subfolder for each class. Without it, scikit-learn's digits are written to one.
The network gets a new last layer for those classes, trained on a third of the images. If yours
is already trained, you need only the last few lines.
"""

import argparse
from pathlib import Path

import torch
import torchvision
from PIL import Image
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, random_split

import neurometa as nm


def digits_folder(count):
    data = load_digits()
    for number, (image, digit) in enumerate(zip(data.images[:count], data.target, strict=False)):
        path = Path("digits", str(digit), f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 15).astype("uint8")).save(path)
    return "digits"


def load_network(name, quick):
    """A network, and the transform that it was trained with."""
    if name.startswith("timm/"):
        import timm

        network = timm.create_model(name.removeprefix("timm/"), pretrained=not quick)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    else:
        weights = torchvision.models.get_model_weights(name).DEFAULT
        network = torchvision.models.get_model(name, weights=None if quick else weights)
        transform = weights.transforms()
    return network, torchvision.transforms.ToTensor() if quick else transform


def train_last_layer(network, images, labels, classes):
    # The network's own classes are not the folder's, so only the embeddings are of use here.
    batches = DataLoader(images, batch_size=64)
    features = torch.tensor(nm.collect(network, batches, unpack=lambda b: b[0])[0].embeddings)
    layer = torch.nn.Linear(features.shape[1], classes)
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.02)
    for _ in range(300):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(layer(features), labels).backward()
        optimiser.step()
    names = [name for name, part in network.named_modules() if isinstance(part, torch.nn.Linear)]
    network.set_submodule(names[-1], layer)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", nargs="?")
parser.add_argument("--model", default="resnet18", help="a torchvision name, or timm/NAME")
parser.add_argument("--min-precision", type=float, default=0.9)
parser.add_argument("--quick", action="store_true", help="few, small images, few cues, no download")
args = parser.parse_args()

torch.manual_seed(0)
model, transform = load_network(args.model, args.quick)
folder = args.folder or digits_folder(600 if args.quick else None)
images = torchvision.datasets.ImageFolder(folder, transform)
train, val = random_split(images, [1 / 3, 2 / 3])
train_last_layer(model, train, torch.tensor(images.targets)[train.indices], len(images.classes))

paths = [images.samples[row][0] for row in val.indices]
loader = DataLoader(val, batch_size=64)
predictions, labels = nm.collect(model, loader, ids=paths, embeddings=not args.quick)
audit = nm.audit(predictions, labels, min_precision=args.min_precision, images=paths)
print(audit)
audit.to_html("report.html")
print("Wrote report.html")
