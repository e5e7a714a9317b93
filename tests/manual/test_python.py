import inspect
import re

import pytest

import spantune
from manual.pages import python
from search_spaces.schema import SCALES
from spantune._pipeline_loading import DEFAULT_MODEL
from trainables import extending
from trainables.core.files import MAX_CONTEXT_CHARACTERS
from trainables.inference import answerer, documents, hf_pipeline

PUBLIC = {name: getattr(module, name) for module in (spantune, extending) for name in module.__all__}


@pytest.fixture(scope="module")
def sections():
    """The text under each heading that is a name."""
    parts = re.split(r"(?m)^#+ `?(.*?)`?$", python.page())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def described(section):
    items = re.findall(r"(?m)^- ((?:`\w+`(?:, )?)+): \S", section)
    return {name for item in items for name in re.findall(r"\w+", item)}


def check_function(section, function):
    assert re.search(r"(?m)^[A-Z].*\.$", section), "it has no sentence that says what it does"
    arguments = re.split(r"(?m)^\w+:$", section)[0]
    assert described(arguments) == inspect.signature(function).parameters.keys() - {"self"}


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_member_and_parameter_is_described(name, sections):
    value, section = PUBLIC[name], sections[name]
    if not inspect.isclass(value):
        return check_function(section, value)
    assert re.search(r"(?m)^[A-Z].*\.$", section)
    if name == "Answerer":
        check_function(section, value)
    for member in python.members(name, value):
        if inspect.isfunction(method := getattr(value, member, None)):
            check_function(sections[f"{name}.{member}"], method)
        else:
            assert member in described(section) or sections.get(f"{name}.{member}", "").strip(), member
    return None


def test_each_option_of_the_pipeline_is_described(sections):
    assert hf_pipeline.PipelineOptions.model_fields.keys() <= described(sections["QuestionAnsweringPipeline.__call__"])


def test_each_param_of_the_mlflow_model_is_described(sections):
    params = set(re.findall(r"(\w+)=", re.search(r"(?m)^params:.*", sections["predict"])[0]))
    assert params and params == described(sections["predict"])


def test_the_stated_limits_and_defaults_are_those_of_the_code(sections):
    stated = {
        "search": [f'"{scale}"' for scale in SCALES],
        "Answerer": [f"over {MAX_CONTEXT_CHARACTERS:,} characters"],
        "Answerer.answer": [f"over {documents.LONGEST_READ_WHOLE:,} characters", f"best {documents.DEFAULT_PASSAGES}."],
        "Answerer.ask": [f"up to {answerer.MOST_ANSWERS}.", f"default is {documents.DEFAULT_PASSAGES}."],
        "pipeline": [DEFAULT_MODEL],
        "QuestionAnsweringPipeline.__call__": [
            f"a question {hf_pipeline.LONGEST_QUESTION:,}.",
            f"default is {hf_pipeline.ANSWER_TOKENS}.",
            f"default is {hf_pipeline.OVERLAP},",
            f"at least {hf_pipeline.QUESTION_TOKENS}.",
            f"{hf_pipeline.LEAST_STEP} if the context takes over {hf_pipeline.FEW_WINDOWS} windows",
        ],
    }
    assert [(name, fact) for name, facts in stated.items() for fact in facts if fact not in sections[name]] == []
