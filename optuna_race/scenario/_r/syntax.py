"""The grammar of the R expressions in irace's files. Text becomes a tree; nothing is run."""

import functools
import re

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from optuna_race.scenario._text import ScenarioError, excerpt

MAX_DEPTH = 100
MAX_LENGTH = 100_000

# From the loosest operator to the tightest, as in R's ?Syntax. Chains of one operator are
# flat, so that a long list of alternatives is not a deep tree.
_GRAMMAR = r"""
?either: both (_OR both)*
?both: denial (_AND denial)*
?denial: comparison | "!" denial -> negation
?comparison: sum (COMPARE sum)?
?sum: product (SIGN product)*
?product: special (TIMES special)*
?special: span (SPECIAL span)*
?span: signed (":" signed)?
?signed: power | SIGN signed
?power: atom (_POWER signed)?
?atom: NUMBER -> number
     | STRING -> string
     | NAME -> name
     | NAME "(" (argument ("," argument)*)? ")" -> call
     | "(" either ")" -> group
?argument: either | NAME "=" either -> named

_OR: "||" | "|"
_AND: "&&" | "&"
_POWER.2: "^" | "**"
COMPARE: /[=!<>]=|>|<(?!-)/
SIGN: "+" | "-"
TIMES: "*" | "/"
SPECIAL: "%in%" | "%%" | "%/%"
NUMBER.2: /(0[xX][0-9a-fA-F]+|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)L?/
STRING: /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/
NAME: /[^\W\d][\w.]*|\.[\w.]*|`[^`]+`/
%ignore /\s+/
"""

_HINTS = {
    "=": "Compare with '=='.",
    "<-": "Write '< -' to compare with a negative number.",
    "[\"']": "Is a quote or a comma missing?",
    "[\u2018-\u201d]": "Use straight quotes.",
    r"in\b": "Write '%in%'.",
    r"(and|or)\b": "Write '&' for and, '|' for or.",
}

Syntax = Tree[Token]


@functools.cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="either", parser="lalr", lexer="basic")


def parse(text: str) -> Syntax:
    if len(text) > MAX_LENGTH:
        raise ScenarioError(f"the expression is longer than the limit of {MAX_LENGTH} characters.")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise ScenarioError(f"cannot read {excerpt(text)}: {_cause(text, error)}") from None
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in branches(node)]
        if not level:
            return tree
    raise ScenarioError(f"the expression is nested deeper than the limit of {MAX_DEPTH} levels.")


def _cause(text: str, error: UnexpectedInput) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return "it ends too early. Is a bracket or a value missing?"
    rest = text[error.pos_in_stream :]
    hint = next((f" {hint}" for start, hint in _HINTS.items() if re.match(start, rest)), "")
    return f"{excerpt(rest)} is not expected here.{hint}"


def branches(tree: Syntax) -> list[Syntax]:
    return [child for child in tree.children if isinstance(child, Tree)]


def tokens(tree: Syntax) -> list[str]:
    return [str(child) for child in tree.children if isinstance(child, Token)]
