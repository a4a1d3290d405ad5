"""Reading `scenario.txt`, which irace runs as an R script, as plain assignments."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from optuna_race.scenario._files.options import OLD_NAMES, OPTIONS, R_OBJECTS, ScenarioOptions
from optuna_race.scenario._r.script import NeedsR, Script, Vector
from optuna_race.scenario._r.syntax import parse
from optuna_race.scenario._text import (
    QUOTED,
    Line,
    ScenarioError,
    closest,
    excerpt,
    located,
    read_lines,
    warn,
)

_MAX_SOURCED = 100
_SOURCE = re.compile(r"source\s*+\(")
_CODE = re.compile(r"\b(?:function|if)\s*+\(|[{$\[]|::")
_PIECE = re.compile(rf"""{QUOTED}|[();]|[^();"']++|["'].*""")
_ASSIGNMENT = re.compile(r"([\w.]++)\s*+(?:=(?!=)|<-)\s*+(.*)")
_SMAC_OPTIONS = {
    *("algo", "algoexec", "ta", "paramfile", "pcsfile", "pcsfn", "runobj", "runobjective"),
    *("overallobj", "cutofftime", "cutoff", "instancefile", "traininstfn", "instanceseedfile"),
    *("wallclocklimit", "tunertimeout", "runcountlimit"),
}
_INSTEAD = {
    "targetRunner": 'Put the function in a script and name it: targetRunner = "./target-runner".',
    "targetEvaluator": 'Put the function in a script and name it: targetEvaluator = "./evaluate".',
    "instances": 'List them in a file: trainInstancesFile = "instances.txt".',
    "testInstances": 'List them in a file: testInstancesFile = "test-instances.txt".',
    **R_OBJECTS,
}


def read_settings(path: Path) -> ScenarioOptions:
    _refuse_smac(path)
    reader = _Reader(ScenarioOptions(path))
    reader.read(path, ())
    for name, place in reader.unknown.items():
        if name not in reader.script.used:
            _report_unknown(name, place)
    return reader.settings


def _refuse_smac(path: Path) -> None:
    names = {re.split(r"[\s=:<]", line.text)[0] for line in read_lines(path)}
    smacs = _SMAC_OPTIONS & {re.sub("[-_]", "", name).lower() for name in names - set(OPTIONS)}
    if len(smacs) > 1 and names.isdisjoint(("maxExperiments", "maxTime", "targetRunner")):
        raise ScenarioError(
            f"{path} is a scenario of SMAC or ParamILS, and only irace's format is read. Its .pcs "
            "file and instance list can stay: write parameterFile for paramfile, "
            "trainInstancesFile for instance_file, targetRunner for algo, boundMax for cutoff_time "
            "and maxTime for the budget. For a wrapper that answers in AClib's JSON, add aclib = 1."
        )


class _Reader:
    def __init__(self, settings: ScenarioOptions) -> None:
        self.settings = settings
        self.script = Script(settings.folder)
        settings.environment = self.script.environment
        self.unknown: dict[str, str] = {}
        self._n_files = 0

    def read(self, path: Path, readers: tuple[Path, ...]) -> None:
        """`readers` are the files whose `source` calls led here."""
        for statement in _statements(read_lines(path)):
            if _SOURCE.match(statement.text):
                with located(statement.place):
                    self._source(statement.text, (*readers, path.resolve()))
                continue
            with located(statement.place):
                written, vector = self._assignment(statement.text)
            self.script.variables[written] = vector
            name = OLD_NAMES.get(written, written)
            if name in OPTIONS:
                value = vector[0] if len(vector) == 1 else vector or None
                # As in irace, paths start from the first file's folder, whichever file sets them.
                self.settings.set(name, value, statement.place, self.settings.folder)
            elif name not in R_OBJECTS and not name.startswith("."):
                self.unknown.setdefault(name, statement.place)

    def _source(self, text: str, readers: tuple[Path, ...]) -> None:
        if (tree := parse(text)).data != "call":
            raise ScenarioError("source() must be a statement of its own.")
        given = self.script.named_arguments(tree)
        folder = self.script.folder
        path = folder / os.path.expanduser(str(given["file"]))
        if not os.path.isfile(path):
            raise ScenarioError(f"source(): there is no file {path}.")
        if path.resolve() in readers:
            raise ScenarioError(f"{path} sources itself.")
        self._n_files += 1
        if self._n_files > _MAX_SOURCED:
            raise ScenarioError(f"more than the limit of {_MAX_SOURCED} sourced files.")
        self.script.folder = path.parent if given.get("chdir") else folder
        self.read(path, readers)
        self.script.folder = folder

    def _assignment(self, text: str) -> tuple[str, Vector]:
        match = _ASSIGNMENT.fullmatch(text)
        if not match:
            raise ScenarioError(
                f"{excerpt(text)} is not an assignment, and R code is not run. Remove it, or "
                "write what it sets as: name = value"
            )
        name, source = OLD_NAMES.get(match[1], match[1]), match[2]
        if not source:
            raise ScenarioError(f"{name} has no value.")
        try:
            vector = self.script.evaluate(parse(source))
        except ScenarioError as error:
            is_code = _CODE.search(re.sub(QUOTED, "", source[:1000]))
            if not is_code and not isinstance(error, NeedsR):
                raise ScenarioError(f"{name}: {error} {_example(name)}") from None
            raise ScenarioError(
                f"{name} is set by R code, which is not run: {excerpt(source)}. {_example(name)}"
            ) from None
        if name in R_OBJECTS and vector not in ([], [None], [""]):
            cause = f"{name} holds an R object, which is not supported."
            raise ScenarioError(f"{cause} {R_OBJECTS[name]}")
        return match[1], vector


def _statements(lines: list[Line]) -> Iterator[Line]:
    """A statement ends at `;` or with its line, unless a bracket is open or a value is due."""
    first, pieces, depth = None, [], 0
    for line in lines:
        # A space tells the operator in `a /` from the end of an unquoted path.
        ends = [] if line.text.endswith(("=", "<-", "+", "-", "*", " /")) else [";"]
        for piece in [*_PIECE.findall(line.text), " ", *ends]:
            depth += (piece == "(") - (piece == ")")
            if piece != ";":
                first = first or (line if piece.strip() else None)
                pieces.append(piece)
            elif depth <= 0 and first:
                yield first._replace(text="".join(pieces).strip())
                first, pieces, depth = None, [], 0
    if first:
        yield first._replace(text="".join(pieces).strip())


def _example(name: str) -> str:
    is_number = name in OPTIONS and OPTIONS[name].kind in ("int", "real", "bool")
    value = "1" if is_number else '"text in quotes"'
    return _INSTEAD.get(name, f"Write the value itself, as in: {name} = {value}")


def _report_unknown(name: str, place: str) -> None:
    if meant := closest(name, [*OPTIONS, *R_OBJECTS], cutoff=0.75):
        raise ScenarioError(f"{place}: there is no option {excerpt(name)}. Did you mean {meant!r}?")
    warn(f"{place}: {excerpt(name)} is not an option of irace 3 or 4, and is ignored.")
