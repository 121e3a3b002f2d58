"""An Excel cell's value as its number format shows it. openpyxl reads formats, but applies none."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal

# A format is made of quoted text, escapes, bracketed settings, date codes and single characters.
_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]|general|am/pm|([ymdhs])\1*|.', re.IGNORECASE)
_PLACEHOLDERS = ("0", "#", "?")
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)  # enough digits for any double
# Excel shows these in the order of the reader's country, which here is taken to be Vietnam.
_REGIONAL_DATES = {"mm-dd-yy": "dd/mm/yyyy", "m/d/yy h:mm": "dd/mm/yyyy h:mm"}
_REGIONAL_LONG_DATE = "[$-F800]"


def format_cell(value: object, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _format_number(value, number_format)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        ending = f":{seconds:02}" if "s" in number_format.lower() else ""
        return f"{minutes // 60}:{minutes % 60:02}{ending}"
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date(1900, 1, 1), value)
    elif isinstance(value, datetime.date) and not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return (
        _format_date(value, number_format) if isinstance(value, datetime.datetime) else str(value)
    )


def _format_number(value: float, number_format: str) -> str:
    general = f"{abs(value):.15g}" if isinstance(value, float) else str(abs(value))
    sign = "-" if value < 0 else ""
    # A format may have one section for positive numbers, one for negative ones and one for zero.
    sections = _sections(number_format)
    section = 1 if value < 0 else 2 if value == 0 else 0
    if 0 < section < len(sections):
        tokens, own_sign = sections[section], ""
    else:
        tokens, own_sign = sections[0], sign
    codes = "".join(token for token in tokens if len(token) == 1)
    # Exponents, fractions, scaling and conditions are rare, and the plain number is never wrong.
    if re.search(r"[Ee][+-]|\?/|[0#?],(?![0#?])|@", codes) or re.search(r"\[[<>=]", number_format):
        return sign + general

    shown = [general if token.lower() == "general" else _literal(token) for token in tokens]
    point = tokens.index(".") if "." in tokens else len(tokens)
    places = [index for index, token in enumerate(tokens) if token in _PLACEHOLDERS]
    before, after = [i for i in places if i < point], [i for i in places if i > point]
    number = _ROUNDING.quantize(
        Decimal(general) * 100 ** codes.count("%"), Decimal(10) ** -len(after)
    )
    whole, _, fraction = f"{number:f}".partition(".")
    whole = whole.lstrip("0").zfill(sum(tokens[index] == "0" for index in before))
    if re.search("[0#?],[0#?]", codes):  # the digits are grouped, and stand together
        shown[before[0] : before[-1] + 1] = [""] * (before[-1] + 1 - before[0])
        shown[before[0]] = re.sub(r"\B(?=(\d{3})+$)", ",", whole)
    elif before:  # digits fill the placeholders from the right, and the first takes the rest
        for index in reversed(before[1:]):
            whole, shown[index] = whole[:-1], whole[-1:]
        shown[before[0]] = whole
    elif after:
        shown[point] = whole + "."
    fraction = fraction.rstrip("0").ljust(sum(tokens[index] == "0" for index in after), "0")
    for place, index in enumerate(after):
        shown[index] = fraction[place : place + 1]
    return own_sign + "".join(shown).strip()


def _format_date(moment: datetime.datetime, number_format: str) -> str:
    if number_format.startswith(_REGIONAL_LONG_DATE):
        number_format = "dd/mm/yyyy"
    tokens = _sections(_REGIONAL_DATES.get(number_format, number_format))[0]
    codes = [token.lower() for token in tokens]
    hour = (moment.hour - 1) % 12 + 1 if "am/pm" in codes else moment.hour
    numbers = {"d": moment.day, "m": moment.month, "h": hour, "s": moment.second}
    words = {"ddd": "%a", "dddd": "%A", "mmm": "%b", "mmmm": "%B", "am/pm": "%p"}
    words |= {"y": "%y", "yy": "%y", "yyy": "%Y", "yyyy": "%Y"}
    letters = [code[0] if code[0] in "ymdhs" else "" for code in codes]
    shown = []
    for index, code in enumerate(codes):
        if code in words:
            shown.append(moment.strftime(words[code]))
        elif code[0] in numbers:
            # An m is the minute after an hour or before a second, and otherwise the month.
            earlier, later = "".join(letters[:index]), "".join(letters[index + 1 :])
            is_minute = code[0] == "m" and (earlier.endswith("h") or later.startswith("s"))
            shown.append(str(moment.minute if is_minute else numbers[code[0]]).zfill(len(code[:2])))
        else:
            shown.append(_literal(tokens[index]))
    return "".join(shown).strip()


def _sections(number_format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for match in _TOKEN.finditer(number_format or "General"):
        if match[0] == ";":
            sections.append([])
        else:
            sections[-1].append(match[0])
    return sections


def _literal(token: str) -> str:
    """The text that a token shows. Padding (_ and *) and colours show none."""
    if token.startswith("["):
        currency = re.match(r"\[\$([^]-]*)", token)
        return currency[1] if currency else ""
    if token.startswith(("_", "*")):
        return ""
    return token[1:] if token.startswith("\\") else token.strip('"')
