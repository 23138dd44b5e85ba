"""Repair the dates that a published recogniser, PP-OCRv4, misreads in faded print.

It needs `pip install rapidocr-onnxruntime`, which ships the model.
"""

import argparse
import datetime
from importlib.metadata import distribution

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import neurometa as nm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="read fewer dates")
count = 160 if parser.parse_args().quick else 1500

package = distribution("rapidocr-onnxruntime")
model = onnxruntime.InferenceSession(
    package.locate_file("rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx")
)
characters = ["", *model.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]
# Fold case, drop spaces, and let one class stand for the thousands that a date never has.
classes = [c.upper().strip() if c.isascii() else "?" for c in characters]
rng = np.random.default_rng(0)


def printed():
    """A date, and a worn picture of it. One in twenty is no date, as on real receipts."""
    day = datetime.date(2000, 1, 1) + datetime.timedelta(int(rng.integers(11_000)))
    text = day.strftime(rng.choice(["%d/%m/%Y", "%d-%m-%y", "%d.%m.%Y", "%d %b %Y"]))
    text = text if rng.random() > 0.05 else f"No {rng.integers(10**6)}"
    image = Image.new("L", (208, 48), 255)
    ImageDraw.Draw(image).text((6, 6), text, 0, ImageFont.load_default(30))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(1, 2.6))))
    worn = np.clip(pixels + rng.normal(0, 25, pixels.shape), 0, 255).astype(np.uint8)
    return text.upper().replace(" ", ""), worn


def frames_of(image):
    batch = np.broadcast_to(image / np.float32(127.5) - 1, (1, 3, *image.shape))
    return model.run(None, {"x": batch})[0][0]


truth, images = zip(*(printed() for _ in range(count)), strict=True)
knowledge = nm.Knowledge(rules={"date": {"rule": nm.rules.printed_date("text"), "weight": 5.0}})
predictions = nm.Predictions.from_ctc(
    [frames_of(image) for image in images], classes=classes, probs=True, knowledge=knowledge
)

corrector = nm.Corrector(reasoner=nm.reasoners.MostProbable(knowledge, fit_weights=True))
result = nm.audit(predictions, truth, corrector, images=images)
print(result.summary)
for row in np.flatnonzero(result.outcome.status == "repaired")[:3]:
    print(result.outcome.explain(row))
result.to_html("printed_dates.html")
