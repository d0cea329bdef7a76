"""Options that are built from a function's signature and docstring."""

from pathlib import Path

import pytest

from ripple_agents.cli.parser import Parser, given_options, keywords_to_flags

LIBRARY = '''
raise AssertionError("the parser must not import this module")

def play(games: int = 7, *, out: PathLike | None = None, resume: bool = False, plot: bool = True):
    """Play.

    Args:
        games: Games to play, of which 5% are
            replayed.
        out: The folder that `resume` continues.
        resume: Continue the saved work.
        plot: Also draw the figure.
    """
'''


@pytest.fixture
def parser(tmp_path, monkeypatch):
    package = tmp_path / "a_library"
    package.mkdir()
    (package / "__init__.py").write_text("")
    (package / "games.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    parser = Parser("Play.", "a_library.games:play")
    for name in ("games", "out", "resume", "plot"):
        parser.add_option(name)
    return parser


def test_flags_have_the_types_of_their_parameters(parser):
    options = parser.parse_args(["--games", "3", "--out", "~/a", "--resume", "--no-plot"])
    expected = {"games": 3, "out": Path.home() / "a", "resume": True, "plot": False}
    assert given_options(options) == expected


def test_a_flag_that_is_not_given_is_left_to_the_function(parser):
    assert given_options(parser.parse_args([])) == {"resume": False, "plot": True}


def test_help_has_each_description_and_default(parser):
    text = " ".join(parser.format_help().split())
    assert "games to play, of which 5% are replayed (7)" in text
    assert "the folder that --resume continues" in text
    assert "--no-plot do not draw the figure" in text


@pytest.mark.parametrize(
    ("keyword", "flag"),
    [
        ("`resume=True`", "--resume"),
        ('`changed="keep"`', "--changed keep"),
        ("`n_envs=`", "--n-envs"),
        ("`n_envs=4`", "--n-envs 4"),
        ("`Rules`", "`Rules`"),
    ],
)
def test_keywords_in_a_message_become_flags(keyword, flag):
    assert keywords_to_flags(f"Use {keyword}.") == f"Use {flag}."
