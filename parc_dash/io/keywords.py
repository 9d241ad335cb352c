"""What people call things in headers and in the names of files."""

import re

_SUFFIX = r"([\s_\[(/#].*)?"


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


PARAMETER = _compile_pattern(r"(control[ _]?)?(parameters?|param|eps|epsilon|ε)" + _SUFFIX)
TIME = _compile_pattern(
    r"((elapsed|relative|rel|test|run)[ _.]*)?(times?|time[ _]?stamps?|date[ _/]?time|date|datum"
    rf"|elapsed|zeit|uhrzeit|temps|tiempo|tempo|x-axis|x_value)(?![ _](step|index)){_SUFFIX}"
    r"|(milli|micro)?seconds?|secs?|ms|millis|minutes?|hours?|days?|years?"
    r"|(?-i:t)([_ ]?[\[(/]?([mµu]?s|sec|min|h|d)[\])]?)?"
)
DECIMAL_YEAR = _compile_pattern(
    r"(dec(imal)?|frac(tion(al)?)?)[ _.]*(year|yr|date)"
    r"|(year|yr|date)[ _.]*(dec(imal)?|frac(tion)?)"
)
AGE = _compile_pattern(r"\bages?\b")
BEFORE_PRESENT = _compile_pattern(
    r"\b((?<!^)bp|b2k|ago|before (present|\d{4})|(?<=[rs] )\(?(?-i:BCE?))\b"
)
"""After a unit of time. BP as the first word is a blood pressure."""
GEOLOGICAL_UNIT = _compile_pattern(r"\b((?-i:[kK]a|[MG]a)|[km]y(rs?|ears?|a)?)\b")
"""Case tells ka and Ma from kA and mA."""
DEPTH = _compile_pattern(r"\bdepth\b")
UNCERTAINTY = _compile_pattern(
    r"(.*[\s_.(])?(err(or)?s?|std[ _.]?(err(or)?|dev)?|stdev|standard[ _]deviation|unc|uncert\w*"
    r"|s\.?d(ev)?|s\.e|sem|(?-i:se|SE)|[12][ _-]?(σ|sigma|sd|se))([\s_.)].*)?|.*(±|\+/-).*"
)
CONFIDENCE_LIMIT = _compile_pattern(
    r"(?=.*(low|upp|high))(.*[\s_.(])?(conf(idence)?|ci|bound|(low|upp)er[ _]?(95|90|68))"
    r"([\s_.)%\d].*)?"
)
MISSING_VALUE = _compile_pattern(
    r".*\b(missing|fill|no[ _]?data)([ _]?(values?|data|code|flag))*( is)?"
)
"""Before the number that stands for a missing sample."""
RUN = _compile_pattern(r"(run|trial|repeat|replicate|recording)" + _SUFFIX)
IDENTIFIER = _compile_pattern(
    r"(.*[\s_.])?(id|no|nr|num|number|index|idx)\.?|.*(?-i:[a-z]I[Dd])|[a-z]{1,2}sid|#"
    r"|sample|record|subject|cell|animal|segment|sweep|episode|block|batch|file|test|experiment"
)
"""Names a record, and measures nothing."""
REPEAT = _compile_pattern(r"run|trial|rep|repeat|take|part|sheet|tabelle|ch|channel|copy")
"""Before a whole number in a name: a count that is never the parameter."""
COUNTER = _compile_pattern(
    r"|scope|tek|ds|sds|newfile|file|data|test|exp|experiment|meas\w*|messung|trace|wave\w*|log"
    r"|rec\w*|sample|capture|acq\w*|shot|scan|set|series|session|case|id|no|nr|out\w*|results?"
    r"|subject|patient|participant|mouse|rat|animal|specimen|cell|signal|track|sim\w*"
)
"""Before a whole number in a name: most likely a count."""
SETTING = _compile_pattern(
    r"[^\W\d_]{1,2}|eps|epsilon|param|parameter|alpha|beta|gamma|delta|kappa|lambda|sigma|omega"
    r"|tau|rho|phi|gain|bias|drive|flow|speed|wind|heat|load|power|current|voltage|volts?|force"
    r"|pressure|temp|temperature|dose|angle|amp|amplitude|freq|frequency|coupling|rate|mass"
    r"|last|druck|strom|spannung|drehzahl"
)
"""Before a number in a name: a symbol or a quantity that an experimenter sets."""
CHANNEL = _compile_pattern(
    r"(?<![a-z])(ch|chan|channel|kanal)[-_ ]?(\d{1,2}(?![\d.])|[a-h](?![a-z]))"
)
STEP = _compile_pattern(
    r"dt|ts|Δt|delta[ _]?[tx]|([xt][ _]?)?inc(rement)?|t?interval"
    r"|(time|sampl(e|ing))[ _]?(step|interval|period|increment)|sampl(e|ing)[ _]?time"
)
RATE = _compile_pattern(
    r"f_?s|sr|srate|(sampl(e|ing)|scan|acquisition|frame)[ _]?(rate|freq(uency)?)"
)
BOOKKEEPING = _compile_pattern(
    r"[xt]0|t?start.*|samples|points|length|n|block|segment|page|frame|date|time"
)
"""Stated anew in each section of a file, and never the parameter."""
VARIABLE = _compile_pattern(r"variable|var|channel|signal|quantity|measure|sensor|name|key")
"""Says which variable a row holds."""
SUMMARY = _compile_pattern(
    r"(mean|average|avg|median|sd|std|stdev|sem|min|max|sum|total|count)\b.*"
)
YEAR = _compile_pattern(r"years?|yyyy|yr|jahr")
MONTH = _compile_pattern(r"months?|mon|mo|mn?th|monat")
MONTH_NAMES = [
    _compile_pattern(rf"({names})\.?")
    for names in (
        "jan(uary?)?", "feb(ruary?)?", "mar(ch)?|märz?|mrz", "apr(il)?", "ma[yi]", "jun[ei]?",
        "jul[yi]?", "aug(ust)?", "sep(t|tember)?", "o[ck]t(ober)?", "nov(ember)?",
        "de[cz](ember)?",
    )
]  # fmt: skip
CALENDAR = {YEAR: "Y", MONTH: "M"} | {
    _compile_pattern(names): unit
    for unit, names in {
        "D": "days?|doy|tag", "h": "hours?|hh|hr", "m": "minutes?|min", "s": "seconds?|secs?",
        "ms": "ms|milliseconds?", "us": "usecs?", "ns": "nsecs?|nanosecs?",
    }.items()
}  # fmt: skip
"""Columns that each hold one part of the time, with NumPy's unit for it."""
