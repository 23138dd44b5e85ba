"""HD-Glue over five MLPs that see the same input, different inputs, or different classes."""

import numpy as np
from control_digits import forward, mnist, new_mlp, trained
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa import cues, reasoners

NETWORKS = 5
PIXELS, DIGITS = np.arange(784), np.arange(10)
# For each network, the pixels that it sees and the digits that it is trained on.
CASES = {
    "the same input": [(PIXELS, DIGITS)] * NETWORKS,
    "a band each": [(band, DIGITS) for band in np.array_split(PIXELS, NETWORKS)],
    "two digits each": [(PIXELS, pair) for pair in np.array_split(DIGITS, NETWORKS)],
}


def hd_glue(data, results):
    """Each MLP is trained on 2,000 images of its own, and they are glued on 2,000 others."""
    (images, digits), (new_images, truth) = mnist(data, "train"), mnist(data, "test")
    images, new_images = images.reshape(-1, 784), new_images.reshape(-1, 784)
    order = np.random.default_rng(0).permutation(len(digits))
    shared, pools = order[:2000], np.array_split(order[2000:], NETWORKS)
    for case, views in CASES.items():
        seen, new, logits = {}, {}, []
        for n, ((pixels, known), pool) in enumerate(zip(views, pools, strict=True)):
            rows, rng = pool[np.isin(digits[pool], known)][:2000], np.random.default_rng(n)
            mlp = new_mlp(len(pixels), 128, rng)
            mlp = trained(mlp, images[rows][:, pixels], digits[rows], 20, 0.05, rng, 0.9, 128)
            seen[f"network {n}"] = forward(mlp, images[shared][:, pixels])[0]
            new[f"network {n}"], scores = forward(mlp, new_images[:, pixels])
            logits.append(log_softmax(scores, axis=1))
        is_same = case == "the same input"
        fitting = nm.Predictions.from_labels(digits[shared], context=seen), digits[shared]
        test = nm.Predictions.from_logits(logits[0], context=new)
        glue = reasoners.HDGlue(list(seen)).fit(*fitting)
        means = reasoners.HDGlue(list(seen), passes=0).fit(*fitting)
        stacked = LogisticRegression(max_iter=1000).fit(np.hstack([*seen.values()]), fitting[1])
        answers = {
            "glued": glue.repair(test).labels["label"],
            "glued, with no passes": means.repair(test).labels["label"],
            "the best network": max(np.argmax(logits, axis=2), key=lambda a: np.mean(a == truth)),
            "probabilities averaged": np.exp(logits).sum(axis=0).argmax(axis=1),
            "probabilities multiplied": np.sum(logits, axis=0).argmax(axis=1),
            "logistic regression on all embeddings": stacked.predict(np.hstack([*new.values()])),
        }
        targets = {"the best network": 1e-6, "probabilities averaged": -0.5} if is_same else {}
        _compare(results, f"HD-Glue, {case}", answers, truth, targets)
        if is_same:
            for cue in (cues.LowConfidence(), cues.HDMargin(glue)):
                auroc = nm.analysis.auroc(cue.score(test), test.labels["label"] != truth)
                results.add(f"HD-Glue: AUROC for one network's errors, {type(cue).__name__}", auroc)


def _compare(results, title, answers, truth, targets):
    """Each accuracy, and the glue's lead with half of its paired 95% interval over the images."""
    points = {name: 100.0 * (each == truth) for name, each in answers.items()}
    for name, each in points.items():
        results.add(f"{title}: {name}", each.mean())
        if name != "glued":
            lead = points["glued"] - each
            results.add(f"{title}: lead over {name}", lead.mean(), at_least=targets.get(name))
            results.add(f"{title}: lead over {name}, ±", 1.96 * lead.std() / np.sqrt(len(lead)))
