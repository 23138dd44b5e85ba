import pytest

from examples.faithful_llm import PROMPTS, tiny_model
from neurometa.language import LanguageModel, Schedule, arithmetic_questions, teach_format


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """The folder of a tiny random model."""
    pytest.importorskip("trl")
    return tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def taught(base, tmp_path_factory):
    """Its folder after the supervised stage."""
    folder = tmp_path_factory.mktemp("taught")
    schedule = Schedule(100, 16, 4e-3, save_steps=100)
    teach_format(LanguageModel.load(base, PROMPTS), arithmetic_questions(100), folder, schedule)
    return folder


@pytest.fixture
def model(taught):
    return LanguageModel.load(taught)
