"""Train a language model to say how sure it is, then send its doubtful sums to an exact solver.

    python examples/faithful_llm.py           SmolLM2-135M-Instruct, about 40 minutes on a CPU
    python examples/faithful_llm.py --gpu     a 1.7B model and longer runs, in bfloat16
    python examples/faithful_llm.py --quick   a tiny random model, with no download

It needs the `language` extra. Run it again after an interruption, and it resumes.
"""

import argparse
import os
import string
from pathlib import Path
from urllib.parse import quote

import neurometa as nm
from neurometa import cues, language
from neurometa.language import LanguageModel, Prompts, Schedule

PROMPTS = Prompts(
    "Math: {question} = ", "Math: {question} = {response} Sure?", False, max_tokens=12
)


def tiny_model(folder):
    """A two-layer Llama that reads one character at a time, saved in `folder`."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

    symbols = ["</s>", *string.printable]
    characters = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    characters.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=characters, eos_token="</s>").save_pretrained(folder)
    set_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(symbols), num_hidden_layers=2, eos_token_id=0, **sizes)
    network = LlamaForCausalLM(config)
    network.lm_head.weight.data *= 8  # It stays frozen, so it must already allow sure choices.
    network.save_pretrained(folder)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true")
    size.add_argument("--gpu", action="store_true")
    parser.add_argument("--model", help="a Hugging Face name or a local folder")
    options = parser.parse_args()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

    folder = Path("faithful_llm", "quick" if options.quick else "gpu" if options.gpu else "cpu")
    if options.model:  # Or it would resume from another model's checkpoints.
        folder /= quote(options.model, safe="")
    if options.quick:
        model = LanguageModel.load(options.model or tiny_model(folder / "base"), PROMPTS)
        form = Schedule(60, 16, 4e-3, save_steps=60)
        first = second = Schedule(5, 32, 5e-4)
        tested, pool = 40, 100
    elif options.gpu:
        name = options.model or "HuggingFaceTB/SmolLM2-1.7B-Instruct"
        model = LanguageModel.load(name, PROMPTS, dtype="bfloat16", device_map="cuda")
        half = {"bf16": True}
        form = Schedule(200, 32, 2e-4, save_steps=100, options=half)
        first = second = Schedule(250, 256, 2e-4, save_steps=100, options=half)
        tested, pool = 1000, 6000
    else:
        model = LanguageModel.load(options.model or "HuggingFaceTB/SmolLM2-135M-Instruct", PROMPTS)
        language.add_adapter(model, last_layers=8)
        form = Schedule(100, 8, 1e-3)
        first, second = Schedule(120, 64, 2e-3), Schedule(160, 64, 1e-3, seed=1)
        tested, pool = 200, 1000

    questions = language.arithmetic_questions(tested + pool)
    test, train = questions[:tested], questions[tested:]

    language.teach_format(model, train, folder / "format", form)
    print("With random confidences:", language.measure(model.ask(test)), sep="\n")

    # It learns first how far its samples agree, and then how sure to be of its greedy answer.
    language.reinforce(model, train, folder / "sampled", first, generations=8, greedy=0)
    language.reinforce(model, train, folder / "reinforced", second, generations=8, kl=0.01)
    generations = model.ask(test)
    print("After RLMF:", language.measure(generations), sep="\n")
    print(language.check_ratings(model, generations))
    for each in generations[:3]:
        print(f"{each.question}?  {language.Hedges().to_words(each.response)}")

    predictions, labels = language.to_predictions(generations)
    corrector = nm.Corrector(cues.LowConfidence(), language.ArithmeticSolver(), threshold=0.5)
    print(corrector.fit(predictions, labels))


if __name__ == "__main__":
    main()
