import re

import numpy as np

from neurometa.cli import demo


def passes_luhn(number):
    digits = [int(digit) for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def test_the_demo_repairs_numbers_and_says_what_it_does_not_show(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    demo.run(tmp_path / "demo.html", quick=True)
    text = capsys.readouterr().out

    before, after = map(float, re.findall(r"repair: +([\d.]+)%", text))
    misread, repaired = re.findall(r"\d{16}", text)
    assert after > before + 10
    assert (passes_luhn(misread), passes_luhn(repaired)) == (False, True)
    assert re.search(r"Verdict: +helps", text)
    assert "`checksum`" in text
    assert "share 599 images" in text
    assert [path.name for path in tmp_path.iterdir()] == ["demo.html"]


def test_numbers_are_valid_and_written_only_with_their_own_pool():
    rng = np.random.default_rng(0)
    pools = demo.thirds(rng)
    shown = [
        {image.tobytes(): digit for image, digit in zip(pool.images, pool.digits, strict=True)}
        for pool in pools
    ]
    assert len(shown[0] | shown[1] | shown[2]) == 1797

    cards = demo.card_numbers(pools[1], 20, rng)
    assert all(map(passes_luhn, cards.digits))
    read = [[shown[1][image.tobytes()] for image in card] for card in cards.images]
    assert read == cards.digits.tolist()
