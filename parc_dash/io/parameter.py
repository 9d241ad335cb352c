"""The numbers that tell the names of files apart, and whether one is surely the parameter."""
# MERGED DOCSTRING: Finding the control parameter: in a column, in the names of the files, or stated inside them.

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parc_dash.exceptions import ParcError, check_number
from parc_dash.io import column_statistics, keywords
from parc_dash.io.columns import Roles, read_times, select_titles
from parc_dash.io.metadata import find_time_steps
from parc_dash.io.options import (
    Answer,
    FileValues,
    Question,
    ReadOptions,
    format_list,
    suggest_role,
)
from parc_dash.io.table import Column, Table
from parc_dash.io.units import Measure, find_common_unit, is_unit
from parc_dash.recording import Quantity

_FILE_COUNTER_AMBIGUITY = "they may only count the files"
"""The doubt about a number that is no rival to any other candidate."""

_DATE = re.compile(
    r"(?<![\d.])((19|20)\d\d([-_.]?)[01]\d\3[0-3]\d|[0-3]\d([-_.]?)[0-3]\d\4(19|20)\d\d)"
    r"([-_T ]?[0-2]\d([-_.h]?)[0-5]\d(\7[0-5]\d)?)?(?!\.?\d)|\(\d+\)$"
)
"""A date with any time of day, or the count that a second copy is given."""
_NUMBER = re.compile(r"(\d+(?:[.,p]\d+|_\d+(?!\d|[.,p]\d))?(?:e[-+]?\d+)?)", re.IGNORECASE)
_NOTATIONS = {
    r"(?<![\d.])(\d+)([kKMV])(\d\d?)(?![^\W_]|\.\d)": r"\1.\3\2",  # 4k7 and 3V3
    r"(?i)(?<![a-z])(minus|neg)_?(?=\d)": "-",
    r"(?i)(?<![a-z])(plus|pos)_?(?=\d)": "",
    r"(?<!-)--": " ",
}
_UNIT = re.compile(r" ?([^\W\d_]+|°[CF]?|%)(?![^\W_])")


@dataclass(frozen=True)
class ParameterCandidate:
    """Something that has a value for each file, and so might be the parameter."""

    key: str
    """What `parameter_from` calls it."""
    quantity: Quantity
    values: tuple[float, ...]
    ambiguity: str = ""
    """Why it cannot be taken without asking; empty if it can."""


@dataclass(frozen=True)
class _NumberToken:
    """A number in a name, with what stands around it."""

    word: str
    separator: str
    """What lies between the word and the digits."""
    digits: str
    unit: str


def find_name_candidates(names: Sequence[str]) -> list[ParameterCandidate]:
    """Return each number that differs between the names, as in `Rv_54.25` or `v14_9`.

    >>> candidates_in_names(["20240501_drive_800mV", "20240502_drive_1V"])[0].values
    (0.8, 1.0)
    """
    tokens = [list(_tokenize_name(name)) for name in names]
    if len(set(map(len, tokens))) > 1:  # only what follows the same word can be compared
        shared = set.intersection(*({token.word for token in each} for each in tokens))
        tokens = [[token for token in each if token.word in shared] for each in tokens]
    if len(set(map(len, tokens))) > 1:
        return []
    places = [place for place in zip(*tokens, strict=True) if len(set(place)) > 1 or not names[1:]]
    found = [each for place in places for each in _iter_interpretations(place)]
    found = [each for each in found if len(set(each.values)) > 1 or not names[1:]]
    if len(found) == 1:
        return [replace(found[0], key="name")]
    words = [each.quantity.name for each in found]
    tags = words if len(set(words) - {""}) == len(words) else range(1, len(words) + 1)
    return [replace(each, key=f"name {tag}") for tag, each in zip(tags, found, strict=True)]


def is_counter(values: Sequence[float]) -> bool:
    """Tell whether the values are those of a count from 0 or 1."""
    distinct = sorted(set(values))
    return distinct in (list(range(len(distinct))), list(range(1, len(distinct) + 1)))


def _tokenize_name(name: str) -> Iterator[_NumberToken]:
    text = keywords.CHANNEL.sub("_", _DATE.sub("_", name.replace("−", "-")))
    for spelling, plain in _NOTATIONS.items():
        text = re.sub(spelling, plain, text)
    position = 0
    while match := _NUMBER.search(text, position):
        before = text[position : match.start()]
        joint = before[len(before.rstrip(" _=-+")) :]
        word = re.split(r"[\W_]", before.removesuffix(joint))[-1]
        digits, position = match[0], match.end()
        count = digits.partition("_")[0]
        if keywords.REPEAT.fullmatch(word) and count.isdigit():
            position = match.start() + len(count)
            continue
        if word and keywords.COUNTER.fullmatch(word) and not joint and count.isdigit():
            digits, position = count, match.start() + len(count)
        after = _UNIT.match(text, position)
        unit = after[1] if after and (is_unit(after[1]) or find_common_unit(["", after[1]])) else ""
        yield _NumberToken(word, joint, digits, unit)
        position = after.end() if after and unit else position


def _iter_interpretations(place: Sequence[_NumberToken]) -> Iterator[ParameterCandidate]:
    """Yield the ways to read the numbers at one place in the names."""
    whole = _parse_tokens(place)
    parts = [token.digits.partition("_") for token in place]
    if all(tail.isdigit() for _, _, tail in parts):
        heads, tails = (
            _parse_tokens(
                [replace(token, digits=own[side]) for token, own in zip(place, parts, strict=True)]
            )
            for side in (0, 2)
        )
        numbered = is_counter(heads.values) and not keywords.SETTING.fullmatch(place[0].word)
        repeated = max(tails.values) > 0 and is_counter(tails.values)
        if len(set(heads.values)) == 1 or numbered or repeated:
            doubt = "the underscore may or may not be a decimal point"
            yield from (replace(each, ambiguity=doubt) for each in (whole, heads, tails))
            return
    if all(token.separator == "-" for token in place) and _is_symbol(place[0].word):
        doubt = "the hyphen may or may not be a minus sign"
        yield replace(whole, ambiguity=doubt)
        yield replace(whole, values=tuple(-each for each in whole.values), ambiguity=doubt)
        return
    yield whole


def _parse_tokens(place: Sequence[_NumberToken]) -> ParameterCandidate:
    # After a word, a hyphen is a minus sign if some names lack it, and otherwise a separator.
    separated = all(token.separator == "-" and token.word for token in place)
    values = [
        float(re.sub("[_,pP]", ".", token.digits))
        * (-1 if _is_negative(token, place) and not separated else 1)
        for token in place
    ]
    unit, factors = find_common_unit([token.unit for token in place]) or ("", [])
    if factors:
        values = [float(f"{v * f:.15g}") for v, f in zip(values, factors, strict=True)]
    word = place[0].word
    named = word and not keywords.COUNTER.fullmatch(word) and not _has_different_words(place)
    doubt = _describe_ambiguity(place, values) if factors else "their units differ"
    return ParameterCandidate("", Quantity(word if named else "", unit), tuple(values), doubt)


def _is_negative(token: _NumberToken, place: Sequence[_NumberToken]) -> bool:
    return token.separator.endswith("-") or (token.word == "m" and _has_different_words(place))


def _describe_ambiguity(place: Sequence[_NumberToken], values: list[float]) -> str:
    word, digits = place[0].word, [token.digits for token in place]
    if _has_different_words(place):
        return "the words before them differ"
    if not all(each.isdigit() for each in digits) or any(token.unit for token in place):
        return ""
    if all("=" in token.separator for token in place):
        return ""
    attached = not any(token.separator for token in place)
    steady = sorted(set(values)) == list(range(int(min(values)), int(max(values)) + 1)[:1000])
    known = keywords.SETTING.fullmatch(word) and not (attached and len(word) < 3)
    if (keywords.COUNTER.fullmatch(word) and (word or steady)) or (
        is_counter(values) and not known
    ):
        return _FILE_COUNTER_AMBIGUITY
    coded = max(map(len, digits)) > 2 or not keywords.SETTING.fullmatch(word)
    if any(each[0] == "0" and len(each) > 1 for each in digits) or (attached and word and coded):
        return "they may be codes, or lack a decimal point"
    return "they may be dates or serial numbers" if min(map(len, digits)) > 5 else ""


def _has_different_words(place: Sequence[_NumberToken]) -> bool:
    return len({token.word.casefold() for token in place}) > 1


def _is_symbol(word: str) -> bool:
    return 0 < len(word) <= 2 or bool(keywords.PARAMETER.fullmatch(word))


_MAX_PARAMETER_CHANGES = 200
"""A column that goes up and down more often than this is a coarsely digitised signal."""


@dataclass(frozen=True)
class ParameterSource:
    """Where the parameter was found."""

    quantity: Quantity
    values: list[float | None]
    """For each table; None where a column holds it."""
    origin: str
    """In words."""
    candidates: Mapping[str, str]
    """Everything that `parameter_from` could choose, with its values in words."""
    column: str | None = None
    """The column that turned out to hold it, though its name does not say so."""


class NoParameterError(Question):
    """Nothing in the files looks like a parameter, so they may be of a series that drifts."""


def find_parameter(
    tables: Sequence[Table], roles: Sequence[Roles], options: ReadOptions
) -> ParameterSource:
    """Return the parameter, or ask if anything else could be it."""
    values = resolve_file_values(tables, options.parameters)
    columns = [select_titles(own, "parameter") for own in roles]
    lacking = [index for index, own in enumerate(columns) if not own]
    rest = [tables[index] for index in lacking]
    names = find_name_candidates([each.label for each in rest]) if len(tables) > 1 else []
    held = _find_column_candidates(rest, [roles[index] for index in lacking], options)
    facts = _find_metadata_candidates(rest)
    menu = {each.key: _describe_candidate(each) for each in (*names, *held, *facts)}
    if not any(values[index] is None for index in lacking):
        if None not in values:
            typed = [each for each in (*facts, *names) if list(each.values) == values]
            return ParameterSource(typed[0].quantity if typed else Quantity(""), values, "", menu)
        title = next(own[0] for own in columns if own)
        return ParameterSource(tables[columns.index([title])].get_quantity(title), values, "", menu)
    if options.parameter_from:
        chosen = {each.key: each for each in (*facts, *names)}.get(options.parameter_from)
    else:
        chosen = _select_unambiguous(names, held, facts)
    if chosen is None:
        raise _build_question(
            rest, [roles[index] for index in lacking], [*names, *held, *facts], options
        )
    if chosen in held:
        return ParameterSource(
            chosen.quantity, values, f"the column {chosen.key}", menu, chosen.key
        )
    for index, value in zip(lacking, chosen.values, strict=True):
        values[index] = value if values[index] is None else values[index]
    origin = "the names of the files" if chosen in names else f"{chosen.key}, stated in the files"
    return ParameterSource(chosen.quantity, values, origin, menu)


def check_second_parameter(
    tables: Sequence[Table], roles: Sequence[Roles], options: ReadOptions
) -> None:
    """Ask about a column that is set for each run, and differs at one value of the parameter."""
    table, own = tables[0], select_titles(roles[0], "parameter")
    if not own or "second" in roles[0].values() or len(tables) > 1:
        return
    for each in _find_column_candidates(tables, roles, options):
        starts = np.append(0, column_statistics.find_changes(table.columns[each.key]))
        values, levels = table.columns[own[0]][starts], table.columns[each.key][starts]
        if not each.ambiguity and len(np.unique([values, levels], axis=1).T) > len(
            np.unique(values)
        ):
            answers = [*suggest_role("second", each.key), *suggest_role("ignored", each.key)]
            raise table.build_question(
                f"{each.key} is set for each run, as a second parameter is.", answers
            )


def resolve_file_values(tables: Sequence[Table], given: FileValues | None) -> list[float | None]:
    """Return what the user has said of each table's value."""
    sources = [each.source for each in tables]
    if given is None:
        return [None] * len(tables)
    if isinstance(given, Mapping):
        if unknown := [str(name) for name in given if name not in sources]:
            raise ParcError(
                f"There is no file {format_list(unknown, 'or')}, only {format_list(sources)}."
            )
        given = [given.get(name) for name in sources]
    if len(values := np.atleast_1d(np.array(given, object)).tolist()) != len(tables):
        raise ParcError(
            f"There are {len(tables)} files or sheets but {len(values)} parameter values. They "
            f"go with {format_list(sources)}, in this order."
        )
    return [
        None if value is None else check_number(value, f"The value for {source}")
        for source, value in zip(sources, values, strict=True)
    ]


def _select_unambiguous(
    names: list[ParameterCandidate], held: list[ParameterCandidate], facts: list[ParameterCandidate]
) -> ParameterCandidate | None:
    """Return the candidate that leaves no doubt, if there is one."""
    in_names = [each for each in names if not each.ambiguity]
    if sure := [each for each in facts if not each.ambiguity]:
        unrivalled = keywords.PARAMETER.fullmatch(sure[0].key) or not in_names
        return sure[0] if len(sure) == 1 and unrivalled else None
    rivals = [each for each in names if each.ambiguity != _FILE_COUNTER_AMBIGUITY]
    in_names = in_names if len(rivals) == 1 else []
    # A number in the names is confirmed by a column or a fact with the same values.
    for each in (*held, *facts):
        if any(each.values == n.values for n in names) and not is_counter(each.values):
            return each if not in_names or in_names[0].values == each.values else None
    if in_names:
        return None if held else in_names[0]
    sure = [each for each in held if not each.ambiguity]
    return sure[0] if len(sure) == 1 and not (rivals and sure[0].values) else None


def _find_column_candidates(
    tables: Sequence[Table], roles: Sequence[Roles], options: ReadOptions
) -> list[ParameterCandidate]:
    """Return the columns that keep their value for many rows or for whole files."""
    found = []
    variables = select_titles(roles[0], "variable") if tables else []
    for title in variables if len(variables) > 1 else []:
        if any(tables[0].find_column(name) == title for name in options.columns):
            continue
        columns = [each.columns.get(each.find_column(title) or "") for each in tables]
        numeric = [each for each in columns if each is not None and each.dtype.kind == "f"]
        if len(numeric) < len(tables) or not all(map(_can_be_parameter, numeric)):
            continue
        levels = [each[np.append(0, column_statistics.find_changes(each))] for each in numeric]
        distinct = np.unique(np.concatenate(levels)).tolist()
        stepping = [i for i, each in enumerate(levels) if len(each) > 1]
        doubt = ""
        if not all(_is_constant_within_runs(tables[i], roles[i], title, options) for i in stepping):
            steps = np.diff(levels[0])
            both_ways = (steps > 0).any() and (steps < 0).any()
            if both_ways and max(map(len, levels)) > _MAX_PARAMETER_CHANGES:
                continue
            doubt = "it may be a slow sensor" if both_ways or len(tables) > 1 else ""
        if len(distinct) > 1:
            doubt = "it may only count the runs" if is_counter(distinct) else doubt
            values = () if stepping else tuple(float(each[0]) for each in levels)
            found.append(ParameterCandidate(title, tables[0].get_quantity(title), values, doubt))
    return found


def _can_be_parameter(column: Column) -> bool:
    return (
        column_statistics.is_piecewise_constant(column)
        or not column_statistics.find_changes(column).size
    )


def _is_constant_within_runs(table: Table, roles: Roles, title: str, options: ReadOptions) -> bool:
    """Tell whether a column changes only where the clock restarts or jumps, or a new run starts."""
    starts = [
        column_statistics.find_changes(table.columns[each]) for each in select_titles(roles, "run")
    ]
    if clock := read_times(table, roles, options):
        steps = np.diff(clock.times)
        usual = np.nanmedian(steps)
        starts.append(1 + np.flatnonzero((steps * usual < 0) | (np.abs(steps) > 4 * abs(usual))))
    starts.append(np.array(table.break_rows, int))
    return bool(
        np.isin(column_statistics.find_changes(table.columns[title]), np.concatenate(starts)).all()
    )


def _find_metadata_candidates(tables: Sequence[Table]) -> list[ParameterCandidate]:
    """Return the numbers that every table states, and that differ between them."""
    found = []
    for key in tables[0].metadata if tables else ():
        known = key in find_time_steps(tables[0].metadata) or keywords.BOOKKEEPING.fullmatch(key)
        if known or not all(key in each.metadata for each in tables):
            continue
        measures: list[Measure] = [each.metadata[key] for each in tables]
        unit, factors = find_common_unit([each.unit for each in measures]) or ("", [])
        values = [float(f"{m.value * f:.15g}") for m, f in zip(measures, factors, strict=False)]
        if len(set(values)) > 1:
            counted = keywords.REPEAT.fullmatch(key) or keywords.IDENTIFIER.fullmatch(key)
            swept = all(key in each.swept_keys for each in tables) and not counted
            sure = keywords.PARAMETER.fullmatch(key) or (
                swept and not _is_section_counter(key, values)
            )
            doubt = "" if sure else "nothing says that it was set"
            found.append(ParameterCandidate(key, Quantity(key, unit), tuple(values), doubt))
    return found


def _is_section_counter(key: str, values: list[float]) -> bool:
    return is_counter(values) and not keywords.SETTING.fullmatch(key)


def _describe_candidate(candidate: ParameterCandidate) -> str:
    if not candidate.values:
        return f"the column {candidate.key}"
    values = format_list([f"{each:g}" for each in dict.fromkeys(candidate.values)], max_items=5)
    if candidate.key.split()[0] != "name":
        return f"{candidate.key} ({values})"
    return f"{candidate.quantity.name or 'the numbers'} in the names ({values})"


def _build_question(
    tables: Sequence[Table],
    roles: Sequence[Roles],
    found: list[ParameterCandidate],
    options: ReadOptions,
) -> Question:
    first = tables[0]
    where = first.source if len(tables) == 1 else f"{first.source} and {len(tables) - 1} more"
    asked = f"There is nothing called “{options.parameter_from}”. " * bool(options.parameter_from)
    if found := found[:10]:
        doubts = [
            f"{_describe_candidate(c)}{f', though {c.ambiguity}' * (len(found) == 1)}"
            for c in found
        ]
        doubt = f"the parameter could be {format_list(doubts, 'or')}."
        answers = [
            Answer("parameter_from", each.key, label=_describe_candidate(each)) for each in found
        ]
    else:
        numeric = [each for each in first.numeric_titles if roles[0][each] in ("variable", "run")]
        labels = [each for each in numeric if roles[0][each] == "run"]
        doubt = "the value of the parameter is neither in the file nor plain from its name."
        doubt += f" {format_list(labels)} seems only to name the runs." * bool(labels)
        answers = suggest_role("parameter", *(labels or numeric[:5] * (len(numeric) > 1)))
    if len(tables) > 1 or not answers:  # one typed value could not make a forecast
        answers.append(Answer("parameters"))
    if len(tables) > 1 or found or asked:
        return Question(f"{asked}{where}: {doubt}", answers)
    return NoParameterError(
        f"{where}: {doubt} If there is none, use watch and not forecast.", answers
    )


def assign_parameter_role(table: Table, roles: Roles, column: str | None) -> Roles:
    """Return the roles with the column that was found to hold the parameter."""
    title = table.find_column(column) if column and "parameter" not in roles.values() else None
    return roles | {title: "parameter"} if title else roles
